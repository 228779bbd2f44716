//! `migdeck gpu`.

use clap::{Args, Subcommand, ValueEnum};
use migdeck_shared::api::{Action, CapacityChange, GpuRequest, GpuSelector};
use migdeck_shared::capacity::SharingMode;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Code, Gpu, Mode, Problem, Target, planner};

use super::change::{ChangeArgs, Changer};
use super::context::{Access, Context};
use super::lookup::{find_gpu, this_node};
use super::{CommandResult, capacity};
use crate::output::warn;
use crate::service::Service;

#[derive(Args, Clone, Debug)]
pub struct GpuArgs {
    /// Its index or its UUID
    gpu: String,
    #[command(subcommand)]
    command: GpuCommand,
}

#[derive(Subcommand, Clone, Debug)]
enum GpuCommand {
    /// Turn MIG on or off, or cancel a pending change. Turning it off destroys the idle instances
    Mode {
        mode: ModeArg,
        #[command(flatten)]
        change: ChangeArgs,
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
    Return(ChangeArgs),
    /// Whether its mode and layout are put back after a reboot
    Restore { switch: Switch },
    /// Whether requests may reshape it, discarding its idle instances
    OnDemand { switch: Switch },
    /// Open it, or one of its instances, to several leases
    Share {
        way: SharingArg,
        /// How many leases at once
        #[arg(long, default_value_t = 4)]
        seats: u8,
        /// The instance on this slice [default: the whole GPU, which must have MIG off]
        #[arg(long)]
        slice: Option<u8>,
    },
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum SharingArg {
    TimeSlicing,
    Mps,
    Off,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum ModeArg {
    On,
    Off,
    Cancel,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Switch {
    On,
    Off,
}

impl GpuArgs {
    pub fn run(self, context: &Context) -> CommandResult {
        let service = context.service(self.command.access())?;
        let node = this_node(&*service)?;
        let gpu = SelectedGpu {
            context,
            service: &*service,
            gpu: find_gpu(&node, &self.gpu)?,
        };
        match self.command {
            GpuCommand::Mode { mode, change } => gpu.set_mode(mode, &change)?,
            GpuCommand::Pin { slice, note } => gpu.pin(slice, note)?,
            GpuCommand::Unpin { slice } => gpu.unpin(slice)?,
            GpuCommand::Cordon { reason } => gpu.cordon(reason)?,
            GpuCommand::Uncordon => gpu.uncordon()?,
            GpuCommand::Adopt => gpu.adopt()?,
            GpuCommand::Return(change) => gpu.revert(&change)?,
            GpuCommand::Restore { switch } => gpu.set_restore(switch == Switch::On)?,
            GpuCommand::OnDemand { switch } => gpu.set_on_demand(switch == Switch::On)?,
            GpuCommand::Share { way, seats, slice } => gpu.share(way, seats, slice)?,
        }
        Ok(())
    }
}

impl GpuCommand {
    fn access(&self) -> Access {
        match self {
            Self::Mode { change, .. } | Self::Return(change) if change.dry_run => Access::Read,
            Self::Mode { .. }
            | Self::Return(_)
            | Self::Pin { .. }
            | Self::Unpin { .. }
            | Self::Restore { .. } => Access::ChangeGpus,
            Self::Cordon { .. }
            | Self::Uncordon
            | Self::Adopt
            | Self::OnDemand { .. }
            | Self::Share { .. } => Access::Write,
        }
    }
}

/// The GPU that the user named, with a method for each subcommand.
struct SelectedGpu<'a> {
    context: &'a Context,
    service: &'a dyn Service,
    gpu: &'a Gpu,
}

impl SelectedGpu<'_> {
    fn set_mode(&self, mode: ModeArg, args: &ChangeArgs) -> CommandResult {
        let mode = match mode {
            ModeArg::On => Mode::On,
            ModeArg::Off => Mode::Off,
            // Asking for the current mode cancels a pending change.
            ModeArg::Cancel => self.gpu.mode().ok_or_else(|| planner::no_mig(self.gpu))?,
        };
        let target = Target {
            mode: Some(mode),
            goal: None,
        };
        self.change(
            target,
            args,
            &format!("MIG is now {mode} for {}.", self.gpu.id),
        )
    }

    fn revert(&self, args: &ChangeArgs) -> CommandResult {
        let id = &self.gpu.id;
        let wanted = self.gpu.wanted.as_ref().ok_or_else(|| {
            Problem::bad_request(
                format!("No other layout is on record for {id}."),
                "It is as last applied, or no daemon has seen it change: `migdeck recover` looks \
                 now.",
            )
        })?;
        self.change(
            wanted.target(),
            args,
            &format!("{id} is back to: {wanted}."),
        )
    }

    fn pin(&self, slice: u8, note: String) -> Result<(), Problem> {
        let action = Action::Pin {
            gpu: self.selector(),
            start: self.start_of_instance_on(slice)?,
            note,
        };
        self.act(&action, "Pinned.")
    }

    fn unpin(&self, slice: u8) -> Result<(), Problem> {
        let action = Action::Unpin {
            gpu: self.selector(),
            start: self.start_of_instance_on(slice)?,
        };
        self.act(&action, "Unpinned.")
    }

    fn cordon(&self, reason: String) -> Result<(), Problem> {
        let action = Action::Cordon {
            gpu: self.selector(),
            reason,
        };
        self.act(&action, "Cordoned. What runs on it stays.")
    }

    fn uncordon(&self) -> Result<(), Problem> {
        let action = Action::Uncordon {
            gpu: self.selector(),
        };
        self.act(&action, "Uncordoned.")?;
        if let Some(notice) = self.gpu.needed_recovery() {
            warn(format_args!(
                "{} takes new leases again, although it is not well. {notice}",
                self.gpu.id
            ));
        }
        Ok(())
    }

    fn adopt(&self) -> Result<(), Problem> {
        let action = Action::Adopt {
            gpu: self.selector(),
            revision: Some(self.gpu.revision.clone()),
        };
        self.act(&action, "Adopted.")
    }

    fn set_restore(&self, on: bool) -> Result<(), Problem> {
        let success = if on {
            "It will be restored after a reboot."
        } else {
            "It will not be restored after a reboot."
        };
        let action = Action::SetRestore {
            gpu: self.selector(),
            on,
        };
        self.act(&action, success)
    }

    fn set_on_demand(&self, on: bool) -> Result<(), Problem> {
        let change = CapacityChange::SetOnDemand {
            gpu: self.selector(),
            on,
        };
        capacity::change(self.service, &change, self.context)
    }

    fn share(&self, sharing: SharingArg, seats: u8, slice: Option<u8>) -> Result<(), Problem> {
        let way = match sharing {
            SharingArg::TimeSlicing => SharingMode::TimeSlicing,
            SharingArg::Mps => SharingMode::Mps,
            SharingArg::Off => SharingMode::Instance,
        };
        let start = slice
            .map(|slice| self.start_of_instance_on(slice))
            .transpose()?;
        let change = CapacityChange::Share {
            gpu: self.selector(),
            start,
            way,
            seats,
        };
        capacity::change(self.service, &change, self.context)
    }

    fn selector(&self) -> GpuSelector {
        GpuSelector::Uuid(self.gpu.id.uuid.to_string())
    }

    fn change(&self, target: Target, args: &ChangeArgs, success: &str) -> CommandResult {
        let changer = Changer {
            context: self.context,
            service: self.service,
            args,
        };
        changer.run(vec![GpuRequest::new(&self.gpu.id, target)], success)
    }

    fn act(&self, action: &Action, success: &str) -> Result<(), Problem> {
        self.service.act(action)?;
        self.context.print_result(action, success);
        Ok(())
    }

    /// The API names an instance by its first slice, but a user may give any slice that it covers.
    fn start_of_instance_on(&self, slice: u8) -> Result<u8, Problem> {
        let gpu = self.gpu;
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
}
