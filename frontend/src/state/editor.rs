//! The draft over the live state, what is selected, and what the user was last told.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::Action;
use migdeck_shared::draft::{Draft, DropRefusal, Edit, Replay};
use migdeck_shared::{Gpu, GpuUuid, Place};

use super::{Live, ids};
use crate::{api, browser};

const DRAFT_KEY: &str = "migdeck.draft";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub uuid: GpuUuid,
    /// `None` selects the GPU itself.
    pub place: Option<Place>,
}

#[derive(Clone, Copy)]
pub struct Editor {
    live: Live,
    pub draft: RwSignal<Draft>,
    pub replay: Memo<Replay>,
    pub selection: RwSignal<Option<Selection>>,
    /// The product whose profiles the palette shows.
    pub palette_model: RwSignal<Option<String>>,
    /// Why the last thing that the user tried did not work. It stays until the next.
    pub objection: RwSignal<Option<DropRefusal>>,
    /// For screen readers: what just happened.
    pub announcement: RwSignal<String>,
}

impl Editor {
    pub(super) fn new(live: Live) -> Self {
        let draft = RwSignal::new(browser::recall::<Draft>(DRAFT_KEY).unwrap_or_default());
        Effect::new(move || browser::remember(DRAFT_KEY, &*draft.read()));
        let replay = Memo::new(move |_| {
            if live.has_picture() {
                draft.read().replay(&live.gpus.read())
            } else {
                Replay::default()
            }
        });
        Self {
            live,
            draft,
            replay,
            selection: RwSignal::new(None),
            palette_model: RwSignal::new(None),
            objection: RwSignal::new(None),
            announcement: RwSignal::default(),
        }
    }

    /// Why an edit can't join the draft, if it can't.
    pub fn objection_to(self, edit: &Edit) -> Option<DropRefusal> {
        self.replay
            .read()
            .admits(edit, &self.live.gpus.read())
            .err()
            .map(Into::into)
    }

    /// Adds an edit to the draft, or says why not.
    pub fn edit(self, edit: Edit) -> bool {
        let objection = untrack(|| self.objection_to(&edit));
        let is_admitted = objection.is_none();
        if is_admitted {
            self.announcement.set(format!("Drafted: {}", edit.label));
            self.draft.update(|draft| draft.push(edit));
        }
        self.objection.set(objection);
        is_admitted
    }

    pub fn remove(self, gpu: &Gpu, place: &Place) {
        if self.edit(Edit::remove(gpu, place)) {
            self.selection.set(None);
            browser::focus_soon(ids::gpu(&gpu.id.uuid));
        }
    }

    /// Actions take effect at once: they touch no hardware, so they need no draft.
    pub fn act(self, action: Action) {
        spawn_local(async move {
            self.objection
                .set(api::act(&action).await.err().map(Into::into))
        });
    }

    pub fn undo(self) {
        self.step("Undone", Draft::last, Draft::undo);
    }

    pub fn redo(self) {
        self.step("Redone", Draft::next, Draft::redo);
    }

    fn step(self, verb: &str, which: fn(&Draft) -> Option<&Edit>, step: fn(&mut Draft)) {
        let label = self
            .draft
            .with_untracked(|draft| which(draft).map(|edit| edit.label.clone()));
        if let Some(label) = label {
            self.draft.update(step);
            self.objection.set(None);
            self.announcement.set(format!("{verb}: {label}"));
        }
    }

    /// Also turns the palette to that GPU's profiles.
    pub fn select(self, gpu: &Gpu, place: Option<Place>) {
        if gpu.board.is_some() {
            self.palette_model.set(Some(gpu.id.name.clone()));
        }
        self.selection.set(Some(Selection {
            uuid: gpu.id.uuid.clone(),
            place,
        }));
    }

    pub fn is_selected(self, uuid: &GpuUuid, place: Option<&Place>) -> bool {
        self.selection
            .read()
            .as_ref()
            .is_some_and(|selection| selection.uuid == *uuid && selection.place.as_ref() == place)
    }
}
