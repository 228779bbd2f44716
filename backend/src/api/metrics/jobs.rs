//! `migdeck_job_info`: who runs what, and where. Its series come and go with the jobs, so these
//! labels are kept off the other metrics, which can be joined with it.

use std::collections::BTreeSet;

use migdeck_shared::{Gpu, Hold, Owner, text};
use prometheus::Result;

use super::gpus::mig_uuids;
use super::scrape::{Label, Scrape};

/// The labels of an instance. They are empty for a job on the whole GPU.
#[derive(Default)]
struct InstanceLabels {
    gi_id: String,
    mig_uuid: String,
    profile: String,
    start: String,
}

/// A value is empty if there is none, or if it is not known.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Job {
    user: String,
    name: String,
}

pub fn add_jobs(scrape: &mut Scrape, gpu_labels: &[Label<'_>], gpu: &Gpu) -> Result<()> {
    for job in jobs_of(gpu.holds.iter()) {
        add_job(scrape, gpu_labels, &InstanceLabels::default(), &job)?;
    }
    for instance in &gpu.instances {
        let labels = InstanceLabels {
            gi_id: instance.id.to_string(),
            mig_uuid: mig_uuids(instance),
            profile: instance.place.profile.clone(),
            start: instance.place.start.to_string(),
        };
        let mut jobs = jobs_of(instance.all_holds());
        if jobs.is_empty() {
            // An idle instance has a series too, for its id.
            jobs.insert(Job::default());
        }
        for job in jobs {
            add_job(scrape, gpu_labels, &labels, &job)?;
        }
    }
    Ok(())
}

fn add_job(
    scrape: &mut Scrape,
    gpu_labels: &[Label<'_>],
    instance: &InstanceLabels,
    job: &Job,
) -> Result<()> {
    let user = text::escape_unsafe(&job.user);
    let name = text::escape_unsafe(&job.name);
    let labels = [
        ("gi_id", instance.gi_id.as_str()),
        ("mig_uuid", &instance.mig_uuid),
        ("profile", &instance.profile),
        ("start", &instance.start),
        ("user", &user),
        // Prometheus uses the label `job` itself, for the scrape's configuration.
        ("gpu_job", &name),
    ];
    scrape.gauge(
        "job_info",
        "A user's job on an instance or on a whole GPU.",
        &[gpu_labels, &labels].concat(),
        1.0,
    )
}

/// The jobs that have a process. If none has, whoever the device is reserved for.
fn jobs_of<'a>(holds: impl Iterator<Item = &'a Hold>) -> BTreeSet<Job> {
    let mut running = BTreeSet::new();
    let mut reserved = BTreeSet::new();
    for hold in holds {
        if let Some(process) = hold.process() {
            // Viewers read the metrics, so nothing may come from the command line.
            let workload = process.owner.as_ref().map(Owner::to_string);
            running.insert(Job {
                user: process.user_name().unwrap_or_default(),
                name: workload.or(process.program.clone()).unwrap_or_default(),
            });
        }
        reserved.extend(hold.owner().and_then(reserved_for));
    }
    if running.is_empty() {
        reserved
    } else {
        running
    }
}

fn reserved_for(owner: &Owner) -> Option<Job> {
    match owner {
        Owner::Lease { of, .. } => Some(Job {
            user: of.clone(),
            name: String::new(),
        }),
        _ if owner.is_workload() => Some(Job {
            user: String::new(),
            name: owner.to_string(),
        }),
        _ => None,
    }
}
