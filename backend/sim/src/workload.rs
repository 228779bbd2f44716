//! The demo's machine, and seeded jobs that come and go on it while leaving room to edit.

use fastrand::Rng;

use crate::boards::{self, Board};
use crate::machine::uuid;
use crate::{Error, Job, Machine, scene};

#[derive(Clone, Copy)]
enum Runs {
    Shell,
    Slurm,
    Docker,
    Pod,
}

/// Command, user id, and what it runs in.
const JOBS: [(&str, u32, Runs); 11] = [
    (
        "/opt/tritonserver/bin/tritonserver --model-repository=/models",
        1310,
        Runs::Docker,
    ),
    (
        "python train.py --config runs/large.yaml --epochs 90",
        1204,
        Runs::Slurm,
    ),
    ("jupyter-lab --no-browser", 1422, Runs::Pod),
    ("whisper --model medium talks/", 1422, Runs::Shell),
    ("vllm serve /models/chat-7b", 1310, Runs::Pod),
    ("embed --batch 256", 1310, Runs::Pod),
    ("python detect.py --source cameras.txt", 1310, Runs::Docker),
    ("blender --background scene.blend", 1422, Runs::Shell),
    ("python eval.py --checkpoint last.pt", 1204, Runs::Slurm),
    ("python finetune.py --lora", 1204, Runs::Slurm),
    ("gmx mdrun -nb gpu", 1204, Runs::Slurm),
];

const MIXED: [&str; 6] = [
    "h100-80gb-sxm: 2g.20gb@0! 2g.20gb@2 3g.40gb@4!",
    "h100-80gb-sxm: 1g.10gb@2! 1g.10gb@6!",
    "a100-80gb: 4g.40gb@0[2!,1!,1] 2g.20gb@4 1g.20gb@6",
    "a30: 2g.12gb@0! 1g.6gb@2",
    "h200: off",
    "rtx-pro-6000: 1g.24gb+gfx@0! 1g.24gb@3",
];

pub struct Workload {
    rng: Rng,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
        }
    }

    /// A machine in the middle of its work. Without `boards` it is the mixed one; either list repeats up to `count`.
    pub fn machine(&mut self, boards: &[String], count: Option<usize>) -> Result<Machine, Error> {
        let boards: Vec<Board> = boards
            .iter()
            .map(|key| boards::named(key).cloned())
            .collect::<Result<_, _>>()?;
        self.machine_of(&boards, count)
    }

    /// The same for boards that need not be recorded ones.
    pub fn machine_of(&mut self, boards: &[Board], count: Option<usize>) -> Result<Machine, Error> {
        let mut machine = if boards.is_empty() {
            scene::machine(MIXED.iter().cycle().take(count.unwrap_or(MIXED.len())))?
        } else {
            let mut machine = Machine::default();
            for board in boards.iter().cycle().take(count.unwrap_or(boards.len())) {
                scene::add_gpu(&mut machine, board, true);
            }
            (0..machine.gpus.len()).try_for_each(|index| self.furnish(&mut machine, index))?;
            machine
        };
        for (number, job) in machine
            .gpus
            .iter_mut()
            .flat_map(|gpu| &mut gpu.jobs)
            .enumerate()
        {
            self.cast(job, number % JOBS.len());
            job.started_at_ms -= self.rng.u64(600_000..200_000_000);
        }
        machine
            .gpus
            .iter_mut()
            .for_each(|gpu| self.size_jobs(gpu, 0));
        Ok(machine)
    }

    /// Gives an empty GPU a few instances, the first of them busy.
    fn furnish(&mut self, machine: &mut Machine, index: usize) -> Result<(), Error> {
        let board = machine.gpus[index].board().clone();
        let is_small =
            |profile: &&boards::Profile| profile.placements.size * 2 <= board.placement_units;
        let small = board
            .profiles
            .iter()
            .filter(|profile| profile.enum_index < 3)
            .filter(is_small);
        let places: Vec<_> = small
            .flat_map(|profile| {
                profile
                    .placements
                    .starts
                    .iter()
                    .map(move |&start| (profile, start))
            })
            .collect();
        for mark in ["!", "", ""] {
            let free = places
                .iter()
                .filter(|(profile, start)| machine.has_room(&machine.gpus[index], profile, *start));
            if let Some((profile, start)) = self.rng.choice(free.collect::<Vec<_>>()) {
                let inside = if mark.is_empty() && profile.compute_slices == 2 && self.rng.bool() {
                    "[1,1]"
                } else {
                    mark
                };
                scene::add(machine, index, &format!("{}@{start}{inside}", profile.name))?;
            }
        }
        Ok(())
    }

    /// One second of the machine's life. A job never takes the last idle instance of a GPU.
    pub fn tick(&mut self, machine: &mut Machine) {
        let now = crate::now_ms();
        for index in 0..machine.gpus.len() {
            let gpu = &mut machine.gpus[index];
            gpu.jobs
                .retain(|job| job.ends_at_ms.is_none_or(|end| end > now));
            if self.rng.u8(..14) > 0 || gpu.jobs.iter().any(|job| job.ends_at_ms.is_some()) {
                continue;
            }
            let is_idle = |id: u32| gpu.jobs_in(id).next().is_none();
            let idle = gpu
                .instances
                .iter()
                .filter(|instance| is_idle(instance.id))
                .count();
            let open = gpu
                .instances
                .iter()
                .filter(|instance| idle > 1 || !is_idle(instance.id));
            let spots: Vec<(u32, u32)> = open
                .flat_map(|instance| {
                    instance
                        .compute
                        .iter()
                        .map(|compute| (instance.id, compute.id))
                })
                .collect();
            let Some(on) = self.rng.choice(spots) else {
                continue;
            };
            let (role, first_new) = (self.rng.usize(JOBS.len() - 3..JOBS.len()), gpu.jobs.len());
            let job = machine.start_job(index, Some(on), "");
            self.cast(job, role);
            job.ends_at_ms = Some(now + self.rng.u64(12_000..40_000));
            self.size_jobs(&mut machine.gpus[index], first_new);
        }
    }

    fn cast(&mut self, job: &mut Job, role: usize) {
        let (command, uid, runs) = JOBS[role];
        let container: String = (0..64).map(|_| self.rng.digit(16)).collect();
        job.command = command.split(' ').map(str::to_owned).collect();
        job.uid = uid;
        job.load = self.rng.u32(35..98);
        job.cgroup = match runs {
            Runs::Shell => format!(
                "0::/user.slice/user-{uid}.slice/session-{}.scope",
                self.rng.u8(1..)
            ),
            Runs::Slurm => format!(
                "0::/system.slice/slurmstepd.scope/job_{}/step_0/user/task_0",
                job.pid - 33_200
            ),
            Runs::Docker => format!("0::/system.slice/docker-{container}.scope"),
            Runs::Pod => format!(
                "0::/kubepods.slice/kubepods-pod{}.slice/cri-containerd-{container}.scope",
                uuid(&container).replace('-', "_")
            ),
        };
    }

    /// Gives the jobs from `first` on a share of what their instance has left.
    fn size_jobs(&mut self, gpu: &mut crate::Gpu, first: usize) {
        gpu.jobs
            .iter_mut()
            .skip(first)
            .for_each(|job| job.memory_mib = 0);
        for position in first..gpu.jobs.len() {
            if let Some(instance) = gpu.jobs[position]
                .on
                .and_then(|(id, _)| gpu.instance(id).ok())
            {
                let left = gpu
                    .profile_of(instance)
                    .memory_mib()
                    .saturating_sub(gpu.used_mib_in(instance));
                gpu.jobs[position].memory_mib = left * self.rng.u64(30..80) / 100;
            }
        }
    }
}
