//! The user's draft, the selection, and the last error and announcement.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::Action;
use migdeck_shared::draft::{Draft, Edit, Replay};
use migdeck_shared::{Gpu, GpuUuid, Place, Problem};

use super::{Explanation, Live, ids};
use crate::{api, browser};

const DRAFT_STORAGE_KEY: &str = "migdeck.draft";

/// The GPU or the instance that the inspector shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub uuid: GpuUuid,
    /// `None` selects the GPU itself.
    pub place: Option<Place>,
}

impl Selection {
    pub fn element_id(&self) -> String {
        match &self.place {
            Some(place) => ids::tile(&self.uuid, place),
            None => ids::gpu(&self.uuid),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Editor {
    live: Live,
    pub draft: RwSignal<Draft>,
    /// The draft applied to the live GPUs: a plan for each GPU, and the edits that no longer fit.
    pub replay: Memo<Replay>,
    pub selection: RwSignal<Option<Selection>>,
    /// The GPU model whose profiles the palette shows.
    pub palette_model: RwSignal<Option<String>>,
    /// Why the user's last action failed. It stays until the next action.
    pub error: RwSignal<Option<Explanation>>,
    /// Tells screen readers what just happened.
    pub announcement: RwSignal<String>,
}

impl Editor {
    pub(super) fn new(live: Live) -> Self {
        let draft = RwSignal::new(browser::load::<Draft>(DRAFT_STORAGE_KEY).unwrap_or_default());
        Effect::new(move || browser::save(DRAFT_STORAGE_KEY, &*draft.read()));
        let replay = Memo::new(move |_| {
            if live.has_snapshot() {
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
            error: RwSignal::new(None),
            announcement: RwSignal::default(),
        }
    }

    pub fn show_error(self, error: impl Into<Explanation>) {
        self.error.set(Some(error.into()));
    }

    pub fn clear_error(self) {
        self.error.set(None);
    }

    /// Shows the error of a failure, or clears the last error after a success.
    pub fn report<T>(self, result: Result<T, Problem>) {
        self.error.set(Explanation::of_failure(result));
    }

    /// Why an edit can't be added to the draft, if it can't.
    pub fn refusal_of(self, edit: &Edit) -> Option<Explanation> {
        Explanation::of_failure(self.replay.read().admits(edit, &self.live.gpus.read()))
    }

    /// Adds an edit to the draft, or shows why not. Returns whether it was added.
    pub fn add_edit(self, edit: Edit) -> bool {
        if let Some(refusal) = untrack(|| self.refusal_of(&edit)) {
            self.show_error(refusal);
            return false;
        }
        self.announcement.set(format!("Drafted: {}", edit.label));
        self.draft.update(|draft| draft.push(edit));
        self.clear_error();
        true
    }

    /// Drafts the removal of an instance.
    pub fn remove_instance(self, gpu: &Gpu, place: &Place) {
        if self.add_edit(Edit::remove(gpu, place)) {
            self.selection.set(None);
            browser::focus_soon(ids::gpu(&gpu.id.uuid));
        }
    }

    /// Sends an action, such as a pin. Actions touch no hardware, so they skip the draft.
    pub fn send_action(self, action: Action) {
        spawn_local(async move { self.report(api::act(&action).await) });
    }

    pub fn undo(self) {
        let edit = self.draft.read_untracked().last().cloned();
        if let Some(edit) = edit {
            self.draft.update(Draft::undo);
            self.clear_error();
            self.announcement.set(format!("Undone: {}", edit.label));
        }
    }

    pub fn redo(self) {
        let edit = self.draft.with_untracked(|draft| draft.next().cloned());
        if let Some(edit) = edit {
            self.draft.update(Draft::redo);
            self.clear_error();
            self.announcement.set(format!("Redone: {}", edit.label));
        }
    }

    pub fn discard(self) {
        self.draft.update(Draft::discard);
    }

    /// Selects a GPU or one of its instances, and shows that GPU's profiles in the palette.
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
