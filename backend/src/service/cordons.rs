//! Cordoning and uncordoning. Neither reads the GPU, because one that is lost or hangs needs them
//! most.

use migdeck_shared::api::{Actor, Entry, GpuSelector};
use migdeck_shared::{Code, Cordon, GpuId, Problem};

use super::{ActionService, clean_reason, gpus};
use crate::node::sampler::LiveState;

impl ActionService {
    pub(super) fn cordon(
        &self,
        actor: &Actor,
        wanted: &GpuSelector,
        reason: &str,
    ) -> Result<(), Problem> {
        let Some(reason) = clean_reason(Some(reason))? else {
            return Err(Problem::bad_request(
                "A cordon needs a reason.",
                "Give one, so that others know when the cordon can be removed.",
            ));
        };
        let gpu = self.identify(wanted)?;
        let entry = Entry {
            gpu: Some(gpu.clone()),
            reason: Some(reason.clone()),
            sets_cordon: true,
            ..self.entry(actor, format!("Cordoned {gpu}"))
        };
        let cordon = Cordon {
            by: actor.name.clone(),
            reason,
            at_ms: entry.at_ms,
            recovery: None,
        };
        let stored = self.store.put_cordon(&gpu.uuid, cordon, &entry)?;
        self.sampler.show_cordon(&gpu.uuid, Some(stored));
        Ok(())
    }

    pub(super) fn uncordon(&self, actor: &Actor, wanted: &GpuSelector) -> Result<(), Problem> {
        let gpu = self.identify(wanted)?;
        let entry = Entry {
            gpu: Some(gpu.clone()),
            ..self.entry(actor, format!("Uncordoned {gpu}"))
        };
        if !self.store.remove_cordon(&gpu.uuid, &entry)? {
            return Err(Problem::new(
                Code::NotFound,
                format!("{gpu} is not cordoned."),
                "`migdeck status` shows which GPUs are cordoned.",
            ));
        }
        self.sampler.show_cordon(&gpu.uuid, None);
        Ok(())
    }

    /// A cordon is stored by UUID, and that is unknown for a GPU that has never answered.
    fn identify(&self, wanted: &GpuSelector) -> Result<GpuId, Problem> {
        let snapshot = self.sampler.snapshot();
        if let Some(gpu) = gpus::find(&snapshot, wanted)
            && gpu.id.is_identified()
        {
            return Ok(gpu.id.clone());
        }
        let gpu = gpus::select(&snapshot, None, wanted)?;
        Err(Problem::new(
            Code::Driver,
            format!("{gpu} has not answered yet, so migdeck can't tell which GPU it is."),
            "It gets no leases until it answers. See `migdeck status`.",
        ))
    }
}
