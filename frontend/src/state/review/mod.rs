//! The review: asks the daemon to plan the draft, applies the plan, and follows its operation.

mod obstacles;
mod operation;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Operation, OperationId, Plan, PlanId};
use migdeck_shared::draft::{Draft, Edit};
use migdeck_shared::{Gpu, GpuPlan, Problem};

use super::{Editor, Live};
use crate::{api, browser};

const OPERATION_STORAGE_KEY: &str = "migdeck.operation";
const SENT_PLAN_STORAGE_KEY: &str = "migdeck.sent";

/// What the review dialog shows.
#[derive(Clone, Debug, PartialEq)]
pub enum ReviewStage {
    Planning,
    Refused(Problem),
    Planned(Plan),
    Applying(Operation),
    /// A change that can be queued until the GPUs are idle.
    WhenIdle {
        /// Plans for the GPUs as they will be once every hold has ended.
        plans: Vec<GpuPlan>,
        /// Whether the plans come from the user's draft, and not from a single suggested edit.
        is_draft: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Review {
    live: Live,
    editor: Editor,
    pub is_open: RwSignal<bool>,
    pub stage: RwSignal<ReviewStage>,
    /// The user's reason, for the audit log.
    pub reason: RwSignal<String>,
    pub is_sending: RwSignal<bool>,
    /// Why the request to apply or to queue failed.
    pub refusal: RwSignal<Option<Problem>>,
    /// The operation that this browser tab started and has not seen end. It survives a reload.
    pub running_operation: RwSignal<Option<OperationId>>,
    /// The plan that was sent to be applied. If the answer is lost, this finds its operation on
    /// the stream.
    sent_plan: RwSignal<Option<PlanId>>,
    /// Counts the reviews, so that a late answer to an earlier one is ignored.
    generation: StoredValue<u64>,
}

impl Review {
    pub(super) fn new(live: Live, editor: Editor) -> Self {
        let running_operation: Option<OperationId> = browser::load(OPERATION_STORAGE_KEY);
        let review = Self {
            live,
            editor,
            is_open: RwSignal::new(running_operation.is_some()),
            stage: RwSignal::new(ReviewStage::Planning),
            reason: RwSignal::default(),
            is_sending: RwSignal::new(false),
            refusal: RwSignal::new(None),
            running_operation: RwSignal::new(running_operation),
            sent_plan: RwSignal::new(browser::load(SENT_PLAN_STORAGE_KEY)),
            generation: StoredValue::new(0),
        };
        Effect::new(move || browser::save(SENT_PLAN_STORAGE_KEY, &review.sent_plan.get()));
        Effect::new(move || review.find_sent_plan_on_stream());
        Effect::new(move || browser::save(OPERATION_STORAGE_KEY, &review.running_operation.get()));
        Effect::new(move || review.refresh_running_operation());
        review
    }

    /// Opens the dialog, and asks the daemon to plan the draft.
    pub fn start(self) {
        let replay = self.editor.replay.get_untracked();
        self.editor
            .draft
            .update(|draft| draft.mark_planned(&replay));
        self.sent_plan.set(None);
        self.open(ReviewStage::Planning);
        let generation = self.generation.get_value();
        spawn_local(async move {
            let stage = match api::plan(&replay.request()).await {
                Ok(plan) => ReviewStage::Planned(plan),
                Err(problem) => ReviewStage::Refused(problem),
            };
            if self.generation.get_value() == generation {
                self.stage.set(stage);
            }
        });
    }

    /// Offers to queue one edit, or the whole draft if there is none, until the GPUs are idle.
    pub fn start_when_idle(self, edit: Option<Edit>) {
        let is_draft = edit.is_none();
        let draft = match edit {
            Some(edit) => {
                let mut draft = Draft::default();
                draft.push(edit);
                draft
            }
            None => self.editor.draft.get_untracked(),
        };
        let idle_gpus: Vec<Gpu> = self
            .live
            .gpus
            .read_untracked()
            .iter()
            .map(Gpu::without_holds)
            .collect();
        let replay = draft.replay(&idle_gpus);
        if is_draft {
            self.editor
                .draft
                .update(|draft| draft.mark_planned(&replay));
        }
        self.open(ReviewStage::WhenIdle {
            plans: replay.plans,
            is_draft,
        });
    }

    fn open(self, stage: ReviewStage) {
        self.generation.update_value(|generation| *generation += 1);
        self.stage.set(stage);
        self.refusal.set(None);
        self.is_open.set(true);
    }

    pub fn close(self) {
        self.is_open.set(false);
    }

    /// Asks the daemon to apply a plan, which changes the hardware.
    pub fn apply(self, plan: &Plan) {
        let id = plan.id.clone();
        let reason = self.reason.get_untracked();
        self.is_sending.set(true);
        self.sent_plan.set(Some(id.clone()));
        spawn_local(async move {
            match api::apply(&id, reason).await {
                Ok(operation) => self.begin_following(operation),
                Err(problem) => self.refusal.set(Some(problem)),
            }
            self.is_sending.set(false);
        });
    }
}
