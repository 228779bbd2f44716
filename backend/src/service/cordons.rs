//! Cordoning and uncordoning. Neither reads the GPU, since one that is lost or hangs needs them most.

use migdeck_shared::api::{Entry, EntryKind, GpuSelector};
use migdeck_shared::{Code, Cordon, GpuId, Problem};

use super::LocalService;
use super::local::tidy;
use crate::clock::now_ms;

impl LocalService {
    pub(super) fn cordon(&self, wanted: &GpuSelector, reason: &str) -> Result<(), Problem> {
        let Some(reason) = tidy(Some(reason))? else {
            let remedy = "Say why, so that whoever finds it knows when it may be lifted.";
            return Err(Problem::bad_request("A cordon needs a reason.", remedy));
        };
        let gpu = self.identify(wanted)?;
        let entry = Entry {
            reason: Some(reason.clone()),
            ..self.cordon_entry(&gpu, "Cordoned")
        };
        let cordon = Cordon {
            by: self.actor.name.clone(),
            reason,
            at_ms: entry.at_ms,
            recovery: None,
        };
        let standing = self.engine.store.put_cordon(&gpu.uuid, cordon, &entry)?;
        self.engine.sampler().show_cordon(&gpu.uuid, Some(standing));
        Ok(())
    }

    pub(super) fn uncordon(&self, wanted: &GpuSelector) -> Result<(), Problem> {
        let gpu = self.identify(wanted)?;
        if !self
            .engine
            .store
            .remove_cordon(&gpu.uuid, &self.cordon_entry(&gpu, "Uncordoned"))?
        {
            let remedy = "`migdeck status` shows which GPUs are.";
            return Err(Problem::new(
                Code::NotFound,
                format!("{gpu} is not cordoned."),
                remedy,
            ));
        }
        self.engine.sampler().show_cordon(&gpu.uuid, None);
        Ok(())
    }

    /// A cordon is kept by UUID, which a GPU that has never answered does not have.
    fn identify(&self, wanted: &GpuSelector) -> Result<GpuId, Problem> {
        match self.sampled(wanted) {
            Some(gpu) if gpu.id.uuid.starts_with("GPU-") => Ok(gpu.id),
            _ => Self::select(&self.engine.sampler().snapshot(), None, wanted).and_then(|gpu| {
                let message =
                    format!("{gpu} has not answered yet, so migdeck can't tell which GPU it is.");
                Err(Problem::new(
                    Code::Driver,
                    message,
                    "It takes no leases meanwhile. See `migdeck status`.",
                ))
            }),
        }
    }

    fn cordon_entry(&self, gpu: &GpuId, verb: &str) -> Entry {
        let entry = Entry::new(
            now_ms(),
            EntryKind::Setting,
            self.actor.clone(),
            format!("{verb} {gpu}"),
        );
        Entry {
            gpu: Some(gpu.clone()),
            ..entry
        }
    }
}
