//! `migdeck gpu`, `pause` and `resume`.

use clap::{Args, Subcommand, ValueEnum};
use migdeck_shared::api::{Action, CapacityChange, GpuRequest, GpuSelector};
use migdeck_shared::capacity::SharingMode;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Code, Gpu, Mode, Problem, Target, planner};

use super::change::{self, ChangeOptions};
use super::output::{json, say, warn};
use super::{Done, leases};
use crate::service::Service;

#[derive(Args, Clone, Debug)]
pub struct GpuCommand {
    /// Its index or its UUID
    gpu: String,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand, Clone, Debug)]
enum Verb {
    /// Turn MIG on or off, or cancel a pending change. Turning it off destroys the idle instances
    Mode {
        mode: Asked,
        #[command(flatten)]
        change: ChangeOptions,
    },
    /// Reserve the instance on a slice, so that no change destroys it
    Pin {
        slice: u8,
        /// What it is kept for
        #[arg(long)]
        note: String,
    },
    /// Take the pin off the instance on a slice
    Unpin { slice: u8 },
    /// Keep new leases and automatic changes off it. What runs on it stays
    Cordon {
        /// Why, for whoever finds it cordoned
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Lift its cordon
    Uncordon,
    /// Keep an outside change: the GPU as it is becomes the one to restore
    Adopt,
    /// Go back to the mode and layout last applied or adopted
    Return(ChangeOptions),
    /// Whether its mode and layout are put back after a reboot
    Restore { switch: Switch },
    /// Whether requests may reshape it, discarding its idle instances
    OnDemand { switch: Switch },
    /// Open it, or one of its instances, to several leases
    Share {
        way: Sharing,
        /// How many leases at once
        #[arg(long, default_value_t = 4)]
        seats: u8,
        /// The instance on this slice [default: the whole GPU, which must have MIG off]
        #[arg(long)]
        slice: Option<u8>,
    },
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum Sharing {
    TimeSlicing,
    Mps,
    Off,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum Asked {
    On,
    Off,
    Cancel,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Switch {
    On,
    Off,
}

impl GpuCommand {
    pub fn works_read_only(&self) -> bool {
        matches!(
            self.verb,
            Verb::OnDemand { .. }
                | Verb::Share { .. }
                | Verb::Cordon { .. }
                | Verb::Uncordon
                | Verb::Adopt
        )
    }

    pub fn changes(&self) -> bool {
        !matches!(&self.verb, Verb::Mode { change, .. } | Verb::Return(change) if change.dry_run)
    }

    pub fn run(&self, service: &dyn Service, as_json: bool) -> Done {
        let node = super::this_node(service)?;
        let found = super::find_gpu(&node, &self.gpu)?;
        let (id, gpu) = (&found.id, GpuSelector::Uuid(found.id.uuid.to_string()));
        let apply = |target: Target, options, success: String| {
            change::run(
                service,
                vec![GpuRequest::new(id, target)],
                options,
                as_json,
                &success,
            )
        };
        let (action, success) = match &self.verb {
            Verb::Mode { mode, change } => {
                let mode = match mode {
                    Asked::On => Mode::On,
                    Asked::Off => Mode::Off,
                    Asked::Cancel => found.mode().ok_or_else(|| planner::no_mig(found))?,
                };
                return apply(
                    Target {
                        mode: Some(mode),
                        goal: None,
                    },
                    change,
                    format!("MIG is now {mode} for {id}."),
                );
            }
            Verb::Return(change) => {
                let nothing = || {
                    Problem::bad_request(
                        format!("No other layout is on record for {id}."),
                        "It is as last applied, or no daemon has seen it change: `migdeck recover` looks now.",
                    )
                };
                let wanted = found.wanted.as_ref().ok_or_else(nothing)?;
                return apply(
                    wanted.target(),
                    change,
                    format!("{id} is back to: {wanted}."),
                );
            }
            Verb::OnDemand { switch } => {
                return Ok(leases::change(
                    service,
                    &CapacityChange::SetOnDemand {
                        gpu,
                        on: *switch == Switch::On,
                    },
                    as_json,
                )?);
            }
            Verb::Share { way, seats, slice } => {
                let way = match way {
                    Sharing::TimeSlicing => SharingMode::TimeSlicing,
                    Sharing::Mps => SharingMode::Mps,
                    Sharing::Off => SharingMode::Instance,
                };
                let start = slice.map(|slice| start_on(found, slice)).transpose()?;
                return Ok(leases::change(
                    service,
                    &CapacityChange::Share {
                        gpu,
                        start,
                        way,
                        seats: *seats,
                    },
                    as_json,
                )?);
            }
            Verb::Pin { slice, note } => (
                Action::Pin {
                    gpu,
                    start: start_on(found, *slice)?,
                    note: note.clone(),
                },
                "Pinned.",
            ),
            Verb::Unpin { slice } => (
                Action::Unpin {
                    gpu,
                    start: start_on(found, *slice)?,
                },
                "Unpinned.",
            ),
            Verb::Cordon { reason } => (
                Action::Cordon {
                    gpu,
                    reason: reason.clone(),
                },
                "Cordoned. What runs on it stays.",
            ),
            Verb::Uncordon => (Action::Uncordon { gpu }, "Uncordoned."),
            Verb::Adopt => (
                Action::Adopt {
                    gpu,
                    revision: Some(found.revision.clone()),
                },
                "Adopted.",
            ),
            Verb::Restore { switch: Switch::On } => (
                Action::SetRestore { gpu, on: true },
                "It will be restored after a reboot.",
            ),
            Verb::Restore {
                switch: Switch::Off,
            } => (
                Action::SetRestore { gpu, on: false },
                "It will not be restored after a reboot.",
            ),
        };
        act(service, &action, success, as_json)?;
        if let (Verb::Uncordon, Some(notice)) = (&self.verb, found.needed_recovery()) {
            warn(format_args!(
                "{id} takes new leases again, although it is not well. {notice}"
            ));
        }
        Ok(())
    }
}

pub fn pause(service: &dyn Service, paused: bool, as_json: bool) -> Result<(), Problem> {
    match paused {
        true => act(
            service,
            &Action::Pause {},
            "Paused: migdeck has let go of the driver. `migdeck resume` takes it up again.",
            as_json,
        ),
        false => act(service, &Action::Resume {}, "Resumed.", as_json),
    }
}

fn act(
    service: &dyn Service,
    action: &Action,
    success: &str,
    as_json: bool,
) -> Result<(), Problem> {
    service
        .act(action)
        .map(|()| if as_json { json(action) } else { say(success) })
}

/// The start of the instance that covers a slice.
fn start_on(gpu: &Gpu, slice: u8) -> Result<u8, Problem> {
    let memory = gpu
        .board
        .as_ref()
        .map(|board| Slices::of(board, &gpu.layout()).memory)
        .unwrap_or_default();
    match memory.get(usize::from(slice)) {
        Some(Slice::Taken(place)) => Ok(place.start),
        _ => Err(Problem::new(
            Code::NotFound,
            format!("{} has no instance on slice {slice}.", gpu.id),
            "`migdeck status` numbers the slices.",
        )),
    }
}
