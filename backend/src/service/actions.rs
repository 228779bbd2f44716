//! Pins, adoptions, restoring and pausing. Each is written together with its audit entry.

use migdeck_shared::api::{Action, Entry, EntryKind, GpuSelector};
use migdeck_shared::{Code, Gpu, Place, Problem, text};

use super::LocalService;
use super::local::tidy;
use crate::clock::now_ms;
use crate::node::executor;
use crate::store::{Baseline, Pin};

impl LocalService {
    pub(super) fn carry_out(&self, action: &Action) -> Result<(), Problem> {
        let store = &self.engine.store;
        match action {
            Action::Pin { gpu, start, note } => {
                let note = tidy(Some(note))?.ok_or_else(|| {
                    Problem::bad_request(
                        "A pin needs a note.",
                        "Say what the instance is kept for, so that others know whom to ask.",
                    )
                })?;
                self.on_gpu(gpu, |gpu, _| {
                    let pin = Pin {
                        place: instance_at(gpu, *start)?,
                        by: self.actor.name.clone(),
                        note: note.clone(),
                    };
                    let entry = self.entry(
                        Some(gpu),
                        format!(
                            "Pinned {} on {}",
                            text::place(gpu.board.as_ref(), &pin.place),
                            gpu.id
                        ),
                    );
                    store.pin(
                        &gpu.id.uuid,
                        &pin,
                        &Entry {
                            reason: Some(note),
                            ..entry
                        },
                    )
                })
            }
            Action::Unpin { gpu, start } => self.on_gpu(gpu, |gpu, _| {
                let place = instance_at(gpu, *start)?;
                let at = text::place(gpu.board.as_ref(), &place);
                if store
                    .pins(&gpu.id.uuid)?
                    .iter()
                    .all(|pin| pin.place != place)
                {
                    return Err(Problem::new(
                        Code::NotFound,
                        format!("{at} is not pinned."),
                        "`migdeck status` shows what holds it.",
                    ));
                }
                store.unpin(
                    &gpu.id.uuid,
                    &place,
                    &self.entry(Some(gpu), format!("Unpinned {at} on {}", gpu.id)),
                )
            }),
            Action::Adopt { gpu, revision } => self.on_gpu(gpu, |gpu, old| {
                if revision
                    .as_ref()
                    .is_some_and(|revision| *revision != gpu.revision)
                {
                    return Err(Problem {
                        message: "The GPU has changed again.".into(),
                        remedy: "Look at it, then adopt it if you still want to.".into(),
                        ..executor::stale()
                    });
                }
                let adopted = Baseline {
                    has_other_manager: old.has_other_manager,
                    ..Baseline::adopting(&gpu.shape(), old.driver_life, old.restores)
                };
                store.put_baseline(
                    &gpu.id.uuid,
                    &adopted,
                    Some(&self.entry(
                        Some(gpu),
                        format!("Adopted {} as it is: {}", gpu.id, gpu.shape()),
                    )),
                )
            }),
            Action::SetRestore { gpu, on } => self.on_gpu(gpu, |gpu, old| {
                let summary = format!(
                    "Turned restoring after a reboot {} for {}",
                    if *on { "on" } else { "off" },
                    gpu.id
                );
                store.put_baseline(
                    &gpu.id.uuid,
                    &Baseline {
                        restores: *on,
                        restore_due: old.restore_due && *on,
                        ..old
                    },
                    Some(&self.entry(Some(gpu), summary)),
                )
            }),
            Action::Cordon { gpu, reason } => self.cordon(gpu, reason),
            Action::Uncordon { gpu } => self.uncordon(gpu),
            Action::GiveUp {
                code,
                cause,
                reason,
            } => {
                let problem = Problem::new(
                    *code,
                    cause,
                    "The caller reported this, and applied nothing.",
                );
                self.refuse(action.label(), None, tidy(reason.as_deref())?, problem);
                Ok(())
            }
            Action::Pause {} => self
                .engine
                .set_paused(true, || self.record("Paused: migdeck let go of the driver")),
            Action::Resume {} => self.engine.set_paused(false, || self.record("Resumed")),
        }
    }

    fn on_gpu(
        &self,
        wanted: &GpuSelector,
        work: impl FnOnce(&Gpu, Baseline) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let id = Self::select(&self.engine.sampler().snapshot(), None, wanted)?;
        self.engine.executor.with_settled(&id, |gpu| {
            let baseline = self
                .engine
                .store
                .baseline(&id.uuid)?
                .filter(|_| gpu.mig.is_some());
            baseline
                .ok_or_else(|| migdeck_shared::planner::no_mig(gpu))
                .and_then(|baseline| work(gpu, baseline))
                .map_err(|problem| problem.about(&id))
        })?;
        // Whoever looks next must see it.
        self.engine
            .executor
            .read(&[&id])
            .into_iter()
            .flatten()
            .for_each(|(_, gpu)| self.engine.sampler().show_gpu(&gpu));
        Ok(())
    }

    fn record(&self, summary: &str) -> Result<(), Problem> {
        self.engine
            .store
            .append(&self.entry(None, summary.to_owned()))
            .map(drop)
    }

    fn entry(&self, gpu: Option<&Gpu>, summary: String) -> Entry {
        let entry = Entry::new(now_ms(), EntryKind::Setting, self.actor.clone(), summary);
        gpu.into_iter().fold(entry, Entry::about)
    }
}

fn instance_at(gpu: &Gpu, start: u8) -> Result<Place, Problem> {
    let found = gpu
        .instances
        .iter()
        .find(|instance| instance.place.start == start)
        .map(|instance| instance.place.clone());
    found.ok_or_else(|| {
        Problem::new(
            Code::NotFound,
            format!("No instance starts at {start}."),
            format!("It has {}.", gpu.layout()),
        )
    })
}
