//! The most important check: an instance with a job is found busy, and no other instance is.

use std::fmt::Display;
use std::time::Duration;

use migdeck_shared::{Hold, Place, Problem, text};

use super::job::{Job, JobStatus};
use super::{CheckError, Checker, Question, ensure};

/// The driver may still list a process for a moment after it has ended.
const IDLE_POLLS: u32 = 50;
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Checker<'_, '_, '_> {
    pub(super) fn check_jobs(&mut self, places: &[Place]) -> Result<(), CheckError> {
        for place in places {
            self.create_whole(place)?;
        }
        let mut result = self.check_job_on_one(&places[0]);
        self.wait_until_idle()?;
        if result.is_ok() && places.len() > 1 {
            result = self.check_job_on_two(&places[..2]);
            self.wait_until_idle()?;
        }
        result
    }

    fn check_job_on_one(&mut self, place: &Place) -> Result<(), CheckError> {
        let places = std::slice::from_ref(place);
        let (job, _) = self.start_job(places)?;
        let open = self.tested.host().open_capabilities(job.pid());
        let instance_id = self.instance_at(place)?.id;
        let has_file_open = open
            .iter()
            .any(|capability| capability.instance == instance_id);
        self.report
            .observe(Question::JobHasCapabilityFileOpen, has_file_open);
        self.expect_busy(&job, places)
    }

    /// Before driver 570, CUDA gives a process only the first instance.
    fn check_job_on_two(&mut self, places: &[Place]) -> Result<(), CheckError> {
        let (job, devices) = self.start_job(places)?;
        self.report
            .observe(Question::ProcessCanUseTwoInstances, devices > 1);
        if devices < 2 {
            return Ok(());
        }
        let times_listed = self.times_listed(job.pid());
        self.report.observe(
            Question::DriverListsProcessOnBothInstances,
            times_listed > 1,
        );
        self.expect_busy(&job, places)
    }

    /// How many entries the process has in the driver's lists, as of the last reading.
    fn times_listed(&self, pid: u32) -> usize {
        let Some(reading) = self.tested.reading() else {
            return 0;
        };
        let processes = reading.processes.iter().flatten();
        processes.filter(|process| process.pid == pid).count()
    }

    /// Starts a job and reads the GPU again. Returns the job and the number of devices that it
    /// uses.
    fn start_job(&mut self, places: &[Place]) -> Result<(Job, u32), CheckError> {
        let mut uuids = Vec::new();
        for place in places {
            let instance = self.instance_at(place)?;
            uuids.extend(
                instance
                    .compute
                    .into_iter()
                    .filter_map(|compute| compute.uuid),
            );
        }
        // Without a UUID, CUDA might choose a device that is not under test.
        ensure(uuids.len() == places.len(), || {
            "An instance has no UUID to run the job on.".into()
        })?;
        let (job, status) = Job::start(&uuids, self.tested.lock_file()).map_err(job_failed)?;
        match status {
            JobStatus::Running { devices } => {
                self.tested.read()?;
                Ok((job, devices))
            }
            JobStatus::NoCuda => Err(CheckError::Skipped(
                "This machine has no libcuda.so.1.".into(),
            )),
            JobStatus::Failed(cause) => Err(job_failed(cause)),
        }
    }

    /// Checks that migdeck finds the job on exactly these instances.
    fn expect_busy(&self, job: &Job, places: &[Place]) -> Result<(), CheckError> {
        let is_the_job =
            |hold: &Hold| matches!(hold, Hold::Process(process) if process.pid == job.pid());
        let instances = self.tested.gpu().instances.iter();
        let busy: Vec<Place> = instances
            .filter(|live| live.all_holds().any(is_the_job))
            .map(|live| live.place.clone())
            .collect();
        ensure(busy == places, || {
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

    /// A hold that stays is no error here. Destroying the instance is then refused, with the
    /// reason.
    fn wait_until_idle(&mut self) -> Result<(), Problem> {
        for _ in 0..IDLE_POLLS {
            self.tested.read()?;
            if self.tested.gpu().all_holds().is_empty() {
                break;
            }
            std::thread::sleep(IDLE_POLL_INTERVAL);
        }
        Ok(())
    }
}

fn job_failed(cause: impl Display) -> CheckError {
    CheckError::Surprise(format!("The job could not run: {cause}."))
}
