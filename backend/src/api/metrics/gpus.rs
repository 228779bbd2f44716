//! Metrics of each GPU and of its instances.

use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Board, Gpu, Hold, LiveInstance, Mode, Owner, Telemetry, text};
use prometheus::Result;

use super::jobs;
use super::scrape::{Label, Scrape, bytes, flag, ratio, seconds};

pub fn add_gpu(scrape: &mut Scrape, gpu: &Gpu) -> Result<()> {
    let index = gpu.id.index.to_string();
    let labels = [("gpu", index.as_str()), ("gpu_uuid", gpu.id.uuid.as_str())];
    add_health(scrape, &labels, gpu)?;
    if gpu.problem.is_some() {
        return Ok(());
    }
    add_readings(scrape, &labels, gpu)?;
    add_sensors(scrape, &labels, gpu.telemetry)?;
    jobs::add_jobs(scrape, &labels, gpu)?;
    if gpu.mode() == Some(Mode::On)
        && let Some(board) = &gpu.board
    {
        let slices = Slices::of(board, &gpu.layout());
        add_slices(scrape, &labels, "memory", &slices.memory)?;
        add_slices(scrape, &labels, "compute", &slices.compute)?;
        for instance in &gpu.instances {
            add_instance(scrape, &labels, board, instance)?;
        }
    }
    Ok(())
}

/// What is known even of a GPU that can't be read.
fn add_health(scrape: &mut Scrape, labels: &[Label<'_>], gpu: &Gpu) -> Result<()> {
    scrape.gauge(
        "gpu_up",
        "Whether the GPU can be read.",
        &[labels, &[("model", gpu.id.model())]].concat(),
        flag(gpu.problem.is_none()),
    )?;
    scrape.gauge(
        "gpu_reading_age_seconds",
        "Time since the GPU was last read successfully.",
        labels,
        seconds(gpu.age_ms),
    )?;
    scrape.gauge(
        "gpu_last_xid_timestamp_seconds",
        "Time of the GPU's latest Xid error in the past day.",
        labels,
        gpu.xids.last().map(|xid| seconds(xid.at_ms)),
    )?;
    scrape.gauge(
        "gpu_cordoned",
        "Whether the GPU is cordoned.",
        labels,
        flag(gpu.cordon.is_some()),
    )
}

fn add_readings(scrape: &mut Scrape, labels: &[Label<'_>], gpu: &Gpu) -> Result<()> {
    scrape.gauge(
        "gpu_mig_enabled",
        "Whether MIG is on.",
        labels,
        gpu.mode().map(|mode| flag(mode == Mode::On)),
    )?;
    scrape.gauge(
        "gpu_mode_pending",
        "Whether a change of MIG mode is waiting for a reset.",
        labels,
        gpu.mig.map(|mig| flag(mig.pending != mig.current)),
    )?;
    scrape.gauge(
        "gpu_changed_outside",
        "Whether an outside change is still to be adopted.",
        labels,
        flag(gpu.unadopted),
    )?;
    scrape.gauge(
        "gpu_memory_used_bytes",
        "Memory in use.",
        labels,
        gpu.telemetry.memory.map(|memory| bytes(memory.used_mib)),
    )?;
    scrape.gauge(
        "gpu_utilisation_ratio",
        "Utilisation, which drivers give only with MIG off.",
        labels,
        gpu.telemetry.utilisation_percent.map(ratio),
    )
}

fn add_sensors(scrape: &mut Scrape, labels: &[Label<'_>], telemetry: Telemetry) -> Result<()> {
    scrape.gauge(
        "gpu_temperature_celsius",
        "The GPU's temperature.",
        labels,
        telemetry.temperature_c.map(f64::from),
    )?;
    scrape.gauge(
        "gpu_power_watts",
        "The power that the GPU draws.",
        labels,
        telemetry.power_w.map(f64::from),
    )?;
    scrape.total(
        "gpu_energy_joules_total",
        "The energy that the GPU has used since the driver was loaded.",
        labels,
        telemetry.energy_j.map(|joules| joules as f64),
    )
}

fn add_slices(
    scrape: &mut Scrape,
    gpu_labels: &[Label<'_>],
    kind: &str,
    slices: &[Slice],
) -> Result<()> {
    let count = |wanted: Slice| slices.iter().filter(|slice| **slice == wanted).count();
    let free = count(Slice::Free);
    let stranded = count(Slice::Stranded);
    let taken = slices.len() - free - stranded;
    for (state, count) in [("free", free), ("stranded", stranded), ("taken", taken)] {
        scrape.gauge(
            "gpu_slices",
            "Slices by state. A stranded slice is free, but no profile fits there.",
            &[gpu_labels, &[("kind", kind), ("state", state)]].concat(),
            count as f64,
        )?;
    }
    Ok(())
}

fn add_instance(
    scrape: &mut Scrape,
    gpu_labels: &[Label<'_>],
    board: &Board,
    instance: &LiveInstance,
) -> Result<()> {
    let uuids = mig_uuids(instance);
    let start = instance.place.start.to_string();
    let owner = owner_label(instance);
    let mut labels = gpu_labels.to_vec();
    labels.extend([
        ("mig_uuid", uuids.as_str()),
        ("profile", instance.place.profile.as_str()),
        ("start", start.as_str()),
        ("owner", owner.as_str()),
    ]);
    let profile = board.profile(&instance.place.profile);

    scrape.gauge(
        "instance_info",
        "An instance, and its state.",
        &[labels.as_slice(), &[("state", instance.state().label())]].concat(),
        1.0,
    )?;
    scrape.gauge(
        "instance_memory_used_bytes",
        "Memory in use.",
        &labels,
        instance.memory.map(|memory| bytes(memory.used_mib)),
    )?;
    scrape.gauge(
        "instance_memory_bytes",
        "Its memory.",
        &labels,
        profile.map(|profile| bytes(profile.memory_mib)),
    )?;
    scrape.gauge(
        "instance_utilisation_ratio",
        "SM activity, on Hopper and later.",
        &labels,
        instance.utilisation_percent.map(ratio),
    )
}

/// The `mig_uuid` label. A split instance has several UUIDs.
pub(super) fn mig_uuids(instance: &LiveInstance) -> String {
    let uuids: Vec<&str> = instance
        .compute
        .iter()
        .filter_map(|compute| compute.uuid.as_deref())
        .collect();
    uuids.join(",")
}

/// How someone holds an instance. An earlier variant is preferred for the `owner` label.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Assigned,
    RunsProcess,
    Pinned,
}

/// A name and never an id, because ids would make a new series for each job.
fn owner_label(instance: &LiveInstance) -> String {
    match instance.all_holds().filter_map(claimant).min() {
        Some((_, name)) => text::escape_unsafe(name),
        None => String::new(),
    }
}

fn claimant(hold: &Hold) -> Option<(Claim, &str)> {
    match hold {
        Hold::Process(process) => Some((Claim::RunsProcess, process.user.as_deref()?)),
        Hold::Reservation { owner } => match owner {
            Owner::Lease { of, .. } => Some((Claim::Assigned, of)),
            Owner::Pod { name, .. } | Owner::Container { name, .. } => {
                Some((Claim::Assigned, name.as_deref()?))
            }
            Owner::Pin { by, .. } => Some((Claim::Pinned, by)),
            _ => None,
        },
        _ => None,
    }
}
