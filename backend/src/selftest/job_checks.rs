//! The check that matters most: an instance with a job reads as busy, and no other does.

use std::time::Duration;

use migdeck_shared::{Hold, Place, Problem, text};

use super::job::{Job, Started};
use super::{Question, Run, Stop, expect};

/// The driver may list a process for a moment after it has ended.
const IDLE_POLLS: u32 = 50;
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Run<'_, '_, '_> {
    pub(super) fn check_jobs(&mut self, places: &[Place]) -> Result<(), Stop> {
        places
            .iter()
            .try_for_each(|place| self.create_whole(place))?;
        let mut result = self.check_job_on_one(&places[0]);
        self.wait_until_idle()?;
        if result.is_ok() && places.len() > 1 {
            result = self.check_job_on_two(&places[..2]);
            self.wait_until_idle()?;
        }
        result
    }

    fn check_job_on_one(&mut self, place: &Place) -> Result<(), Stop> {
        let places = std::slice::from_ref(place);
        let (job, _) = self.start_job(places)?;
        let open = self.trial.host().open_capabilities(job.pid());
        let instance_id = self.live(place)?.id;
        let has_file_open = open
            .iter()
            .any(|capability| capability.instance == instance_id);
        self.report
            .observations
            .insert(Question::JobHasCapabilityFileOpen, has_file_open);
        self.expect_busy(&job, places)
    }

    /// Before driver 570, CUDA gives a process only the first instance.
    fn check_job_on_two(&mut self, places: &[Place]) -> Result<(), Stop> {
        let (job, devices) = self.start_job(places)?;
        self.report
            .observations
            .insert(Question::ProcessCanUseTwoInstances, devices > 1);
        if devices < 2 {
            return Ok(());
        }
        let listed = self
            .trial
            .reading()
            .into_iter()
            .flat_map(|reading| reading.processes.iter().flatten());
        let times_listed = listed.filter(|process| process.pid == job.pid()).count();
        self.report.observations.insert(
            Question::DriverListsProcessOnBothInstances,
            times_listed > 1,
        );
        self.expect_busy(&job, places)
    }

    /// Gives the job and the number of devices that it uses, and reads the GPU.
    fn start_job(&mut self, places: &[Place]) -> Result<(Job, u32), Stop> {
        let mut uuids = Vec::new();
        for place in places {
            uuids.extend(
                self.live(place)?
                    .compute
                    .into_iter()
                    .filter_map(|compute| compute.uuid),
            );
        }
        // Without a UUID, CUDA might choose a device that is not under test.
        expect(uuids.len() == places.len(), || {
            "An instance has no UUID to run the job on.".into()
        })?;
        let failed = |cause: &dyn std::fmt::Display| {
            Stop::Surprise(format!("The job could not run: {cause}."))
        };
        match Job::start(&uuids, self.trial.lock_file()).map_err(|cause| failed(&cause))? {
            (job, Started::Running { devices }) => {
                self.trial.read()?;
                Ok((job, devices))
            }
            (_, Started::NoCuda) => Err(Stop::Skipped("This machine has no libcuda.so.1.".into())),
            (_, Started::Failed(cause)) => Err(failed(&cause)),
        }
    }

    fn expect_busy(&self, job: &Job, places: &[Place]) -> Result<(), Stop> {
        let is_the_job =
            |hold: &Hold| matches!(hold, Hold::Process(process) if process.pid == job.pid());
        let instances = self.trial.gpu().instances.iter();
        let busy: Vec<Place> = instances
            .filter(|live| live.all_holds().any(is_the_job))
            .map(|live| live.place.clone())
            .collect();
        expect(busy == places, || {
            let found = if busy.is_empty() {
                "no instance".into()
            } else {
                text::list(&busy, "and")
            };
            format!(
                "The job runs on {}, and migdeck finds it on {found}.",
                text::list(places, "and")
            )
        })
    }

    /// If a hold stays, the destroy that follows is refused and says why.
    fn wait_until_idle(&mut self) -> Result<(), Problem> {
        for _ in 0..IDLE_POLLS {
            self.trial.read()?;
            if self.trial.gpu().all_holds().is_empty() {
                break;
            }
            std::thread::sleep(IDLE_POLL_INTERVAL);
        }
        Ok(())
    }
}
