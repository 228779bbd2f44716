//! A short notation for GPUs, to set a machine up and to read it back.
//!
//! `a30: 2g.12gb@0! 2g.12gb@2[1!,1]` is an A30 with a busy 2g at 0, and a 2g at 2 that is split in two, one half
//! busy. `[]` leaves an instance without a compute instance. `a30: off` has MIG off, and `a30: off!` a process too.

use crate::boards::{self, Board};
use crate::{Call, Error, Gpu, Job, Machine};

/// A machine with one GPU for each description.
pub fn machine<S: AsRef<str>>(gpus: impl IntoIterator<Item = S>) -> Result<Machine, Error> {
    let mut machine = Machine::default();
    for (index, description) in gpus.into_iter().enumerate() {
        let (key, layout) = description
            .as_ref()
            .split_once(':')
            .unwrap_or((description.as_ref(), ""));
        add_gpu(
            &mut machine,
            boards::named(key)?,
            !layout.trim().starts_with("off"),
        );
        for word in layout.split_whitespace() {
            match word {
                "off" => {}
                "off!" => drop(machine.start_job(index, None, JOB)),
                _ => add(&mut machine, index, word)?,
            }
        }
    }
    Ok(machine)
}

/// Adds an empty GPU. MIG is on if that is asked for and the board has it.
pub fn add_gpu(machine: &mut Machine, board: &Board, wants_mig: bool) {
    let mut gpu = Gpu::new(board, machine.gpus.len());
    gpu.mig = gpu.has_mig() && wants_mig;
    gpu.pending_mig = gpu.mig;
    machine.gpus.push(gpu);
}

const JOB: &str = "/usr/bin/python3 train.py --api-key=hunter2";

/// Creates one instance, such as `2g.12gb@2[1!,1]`, the way another tool would.
pub fn add(machine: &mut Machine, index: usize, word: &str) -> Result<(), Error> {
    let wrong = |why: &str| Error::Scene(format!("{word} on GPU {index}: {why}."));
    let board = machine
        .gpus
        .get(index)
        .ok_or_else(|| wrong("there is no such GPU"))?
        .board()
        .clone();
    let (name, rest) = word
        .split_once('@')
        .ok_or_else(|| wrong("write it as profile@start"))?;
    let profile = board
        .profiles
        .iter()
        .find(|profile| profile.name == name)
        .ok_or_else(|| wrong("the board has no such profile"))?;
    let whole = format!(
        "{}{}",
        profile.compute_slices,
        if rest.ends_with('!') { "!" } else { "" }
    );
    let (start, parts) = rest
        .split_once('[')
        .unwrap_or((rest.trim_end_matches('!'), &whole));
    let start = Some(
        start
            .parse()
            .map_err(|_| wrong("the start is not a number"))?,
    );
    let refused = |code| wrong(&format!("the driver answers {code}"));
    let instance = machine
        .call(
            index,
            Call::CreateInstance {
                profile_id: profile.id,
                start,
            },
            false,
        )
        .map_err(refused)?;
    let created = machine.gpus[index].instance(instance).map_err(refused)?;
    let kinds = machine.compute_profiles(&machine.gpus[index], created);
    for part in parts
        .trim_end_matches(']')
        .split(',')
        .filter(|part| !part.is_empty())
    {
        let mut alike = kinds
            .iter()
            .filter(|kind| part.trim_end_matches('!').parse() == Ok(kind.slices));
        let kind = if profile.compute_slices == 1 {
            alike.max_by_key(|kind| kind.sm)
        } else {
            alike.next()
        };
        let kind = kind.ok_or_else(|| wrong("the instance has no such compute profile"))?;
        // Each takes the first free start, so that the order in the notation is the order in the instance.
        let create = |&start: &u32| {
            machine
                .call(
                    index,
                    Call::CreateCompute {
                        instance,
                        profile_id: kind.id,
                        start: Some(start),
                    },
                    false,
                )
                .ok()
        };
        let compute = kind
            .placements
            .starts
            .iter()
            .find_map(create)
            .ok_or_else(|| wrong("the split does not fit"))?;
        if part.ends_with('!') {
            machine.start_job(index, Some((instance, compute)), JOB);
        }
    }
    Ok(())
}

/// Destroys the idle instance at a start, the way another tool would.
pub fn remove(machine: &mut Machine, index: usize, start: u32) -> Result<(), Error> {
    let (instance, _) = locate(machine, index, start, 0)?;
    let inside = machine.gpus[index]
        .instance(instance)
        .map(|found| found.compute.clone())
        .unwrap_or_default();
    let calls = inside.iter().map(|compute| Call::DestroyCompute {
        instance,
        compute: compute.id,
    });
    for call in calls.chain([Call::DestroyInstance { instance }]) {
        machine
            .call(index, call, false)
            .map_err(|code| Error::Scene(format!("The driver answers {code}.")))?;
    }
    Ok(())
}

/// The ids of the instance at `start` and of its compute instance at `inside`. The latter is 0 if there is none.
pub fn locate(
    machine: &Machine,
    index: usize,
    start: u32,
    inside: u32,
) -> Result<(u32, u32), Error> {
    let instance = machine.gpus.get(index).and_then(|gpu| {
        gpu.instances
            .iter()
            .find(|instance| instance.start == start)
    });
    let instance = instance.ok_or_else(|| {
        Error::Scene(format!(
            "GPU {index} has no instance that starts at {start}."
        ))
    })?;
    Ok((
        instance.id,
        instance
            .compute
            .iter()
            .find(|compute| compute.start == inside)
            .map_or(0, |compute| compute.id),
    ))
}

/// A GPU in the notation, without its board. A pending mode is added as `(pending on)`.
pub fn describe(machine: &Machine, gpu: &Gpu) -> String {
    let mark = |on: Option<(u32, u32)>| {
        let runs_there =
            |job: &Job| job.on == on || job.also_on.iter().any(|&other| Some(other) == on);
        if gpu
            .jobs
            .iter()
            .any(|job| runs_there(job) && job.is_listed())
        {
            "!"
        } else {
            ""
        }
    };
    let mut words = Vec::new();
    if !gpu.mig {
        words.push(format!("off{}", mark(None)));
    }
    let mut instances: Vec<_> = gpu.instances.iter().collect();
    instances.sort_by_key(|instance| instance.start);
    for instance in instances {
        let (profile, kinds) = (
            gpu.profile_of(instance),
            machine.compute_profiles(gpu, instance),
        );
        let mut inside: Vec<_> = instance.compute.iter().collect();
        inside.sort_by_key(|compute| compute.start);
        let slices = |id: u32| {
            kinds
                .iter()
                .find(|kind| kind.id == id)
                .map_or(0, |kind| kind.slices)
        };
        let parts: Vec<_> = inside
            .iter()
            .map(|compute| {
                (
                    slices(compute.profile_id),
                    mark(Some((instance.id, compute.id))),
                )
            })
            .collect();
        let inside = match parts[..] {
            [(slices, mark)] if slices == profile.compute_slices => mark.to_owned(),
            _ => format!(
                "[{}]",
                parts
                    .iter()
                    .map(|(slices, mark)| format!("{slices}{mark}"))
                    .collect::<Vec<_>>()
                    .join(",")
            ),
        };
        words.push(format!("{}@{}{inside}", profile.name, instance.start));
    }
    if gpu.pending_mig != gpu.mig {
        words.push(format!(
            "(pending {})",
            if gpu.pending_mig { "on" } else { "off" }
        ));
    }
    words.join(" ")
}
