//! The subcommands of `migdeck gpu` that change how migdeck treats a GPU. They handle one GPU after
//! another, and stop at the first failure.

use migdeck_shared::api::{Action, CapacityChange, GpuSelector};
use migdeck_shared::capacity::SharingMode;
use migdeck_shared::names::{self, NamedInstance};
use migdeck_shared::{Gpu, Problem, text};
use serde::Serialize;

use super::Selection;
use crate::output::{json, say, warn};

impl Selection<'_> {
    pub(super) fn pin(&self, slice: &str, note: &str) -> Result<(), Problem> {
        let found = names::find_instances(&self.gpus, slice)?;
        self.act(found.iter().map(|named| {
            let action = Action::Pin {
                gpu: selector(named.gpu),
                start: named.instance.place.start,
                note: note.to_owned(),
            };
            (action, format!("Pinned {}.", describe(named)))
        }))
    }

    pub(super) fn unpin(&self, slice: &str) -> Result<(), Problem> {
        let found = names::find_instances(&self.gpus, slice)?;
        self.act(found.iter().map(|named| {
            let action = Action::Unpin {
                gpu: selector(named.gpu),
                start: named.instance.place.start,
            };
            (action, format!("Unpinned {}.", describe(named)))
        }))
    }

    pub(super) fn cordon(&self, reason: &str) -> Result<(), Problem> {
        self.act(self.gpus.iter().map(|gpu| {
            let action = Action::Cordon {
                gpu: selector(gpu),
                reason: reason.to_owned(),
            };
            (
                action,
                format!("Cordoned {}. Running work continues.", gpu.id),
            )
        }))
    }

    pub(super) fn uncordon(&self) -> Result<(), Problem> {
        self.act(self.gpus.iter().map(|gpu| {
            let action = Action::Uncordon { gpu: selector(gpu) };
            (action, format!("Uncordoned {}.", gpu.id))
        }))?;
        for gpu in &self.gpus {
            if let Some(notice) = gpu.needed_recovery() {
                warn(format_args!(
                    "{} takes new leases again, but it still has an error. {notice}",
                    gpu.id
                ));
            }
        }
        Ok(())
    }

    pub(super) fn adopt(&self) -> Result<(), Problem> {
        self.act(self.gpus.iter().map(|gpu| {
            let action = Action::Adopt {
                gpu: selector(gpu),
                revision: Some(gpu.revision.clone()),
            };
            (action, format!("Adopted the current layout of {}.", gpu.id))
        }))
    }

    pub(super) fn set_restore(&self, on: bool) -> Result<(), Problem> {
        let will = if on { "will" } else { "will not" };
        self.act(self.gpus.iter().map(|gpu| {
            let action = Action::SetRestore {
                gpu: selector(gpu),
                on,
            };
            (
                action,
                format!("{} {will} be restored after a reboot.", gpu.id),
            )
        }))
    }

    pub(super) fn set_on_demand(&self, on: bool) -> Result<(), Problem> {
        self.change_capacity(self.gpus.iter().map(|gpu| CapacityChange::SetOnDemand {
            gpu: selector(gpu),
            on,
        }))
    }

    pub(super) fn share(
        &self,
        way: SharingMode,
        seats: u8,
        slice: Option<&str>,
    ) -> Result<(), Problem> {
        let share = |gpu: &Gpu, start| CapacityChange::Share {
            gpu: selector(gpu),
            start,
            way,
            seats,
        };
        let Some(slice) = slice else {
            return self.change_capacity(self.gpus.iter().map(|gpu| share(gpu, None)));
        };
        let found = names::find_instances(&self.gpus, slice)?;
        self.change_capacity(
            found
                .iter()
                .map(|named| share(named.gpu, Some(named.instance.place.start))),
        )
    }

    /// Each action comes with the text to print once it is done.
    fn act(&self, actions: impl Iterator<Item = (Action, String)>) -> Result<(), Problem> {
        self.print_each(actions.map(|(action, success)| {
            self.service.act(&action)?;
            Ok((action, success))
        }))
    }

    fn change_capacity(
        &self,
        changes: impl Iterator<Item = CapacityChange>,
    ) -> Result<(), Problem> {
        self.print_each(changes.map(|change| {
            let result = self.service.change_capacity(&change)?;
            let success = format!("{}.", text::escape_unsafe(&result.summary));
            Ok((result, success))
        }))
    }

    /// With `--json`, prints one value, or an array if there are several.
    fn print_each<T: Serialize>(
        &self,
        results: impl Iterator<Item = Result<(T, String), Problem>>,
    ) -> Result<(), Problem> {
        let mut values = Vec::new();
        for result in results {
            let (value, success) = result?;
            if !self.context.as_json {
                say(success);
            }
            values.push(value);
        }
        if self.context.as_json {
            match &values[..] {
                [only] => json(only),
                _ => json(&values),
            }
        }
        Ok(())
    }
}

fn selector(gpu: &Gpu) -> GpuSelector {
    GpuSelector::Uuid(gpu.id.uuid.to_string())
}

fn describe(named: &NamedInstance<'_>) -> String {
    let instance = text::place(named.gpu.board.as_ref(), &named.instance.place);
    format!("{instance} on {}", named.gpu.id)
}
