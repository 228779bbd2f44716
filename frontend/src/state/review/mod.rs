//! From the draft to the daemon's plan, and on to its operation.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Operation, OperationId, Outcome, Plan, PlanId};
use migdeck_shared::draft::{Draft, DropRefusal, Edit};
use migdeck_shared::{Code, Goal, Gpu, GpuPlan, Problem, Target, planner};

use super::{Editor, Live, Status};
use crate::{api, browser};

const OPERATION_KEY: &str = "migdeck.operation";
const SENT_KEY: &str = "migdeck.sent";

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Planning,
    Refused(Problem),
    Planned(Plan),
    Operating(Operation),
    /// Plans for GPUs as they will be once idle, and whether they stand for the draft.
    Queueing(Vec<GpuPlan>, bool),
}

#[derive(Clone, Copy)]
pub struct Review {
    live: Live,
    editor: Editor,
    pub is_open: RwSignal<bool>,
    pub stage: RwSignal<Stage>,
    pub reason: RwSignal<String>,
    pub is_sending: RwSignal<bool>,
    /// What the daemon answered to Apply, if that was no operation.
    pub refusal: RwSignal<Option<Problem>>,
    /// The operation that this tab started and has not seen end. It is followed across a reload.
    pub following: RwSignal<Option<OperationId>>,
    /// The plan that was sent to be applied. If the answer is lost, the stream still brings its operation.
    sent: RwSignal<Option<PlanId>>,
    /// Rises with each request for a plan, so that a late answer to an earlier one is ignored.
    asked: StoredValue<u64>,
}

impl Review {
    pub(super) fn new(live: Live, editor: Editor) -> Self {
        let following =
            RwSignal::new(browser::recall::<Option<OperationId>>(OPERATION_KEY).flatten());
        let review = Self {
            live,
            editor,
            is_open: RwSignal::new(following.get_untracked().is_some()),
            stage: RwSignal::new(Stage::Planning),
            reason: RwSignal::default(),
            is_sending: RwSignal::new(false),
            refusal: RwSignal::new(None),
            following,
            sent: RwSignal::new(browser::recall::<Option<PlanId>>(SENT_KEY).flatten()),
            asked: StoredValue::new(0),
        };
        Effect::new(move || browser::remember(SENT_KEY, &review.sent.get()));
        Effect::new(move || {
            let streamed = review.sent.get().and_then(|sent| {
                live.operations
                    .read()
                    .iter()
                    .find(|operation| operation.plan == sent)
                    .cloned()
            });
            streamed
                .into_iter()
                .for_each(|operation| review.begin_following(operation));
        });
        Effect::new(move || browser::remember(OPERATION_KEY, &following.get()));
        Effect::new(move || {
            let Some(id) = following
                .get()
                .filter(|_| live.status.get() == Status::Live)
            else {
                return;
            };
            let streamed = live
                .operations
                .read()
                .iter()
                .find(|operation| operation.id == id)
                .cloned();
            match streamed {
                Some(operation) => review.follow(operation),
                // It ended while the page was away, or the daemon has restarted.
                None => {
                    live.last_entry.get();
                    spawn_local(review.fetch(id));
                }
            }
        });
        review
    }

    pub fn start(self) {
        self.asked.update_value(|asked| *asked += 1);
        let (asked, request) = (
            self.asked.get_value(),
            self.editor.replay.read_untracked().request(),
        );
        self.stage.set(Stage::Planning);
        let replay = self.editor.replay.get_untracked();
        self.editor
            .draft
            .update(|draft| draft.mark_planned(&replay));
        self.sent.set(None);
        self.refusal.set(None);
        self.is_open.set(true);
        spawn_local(async move {
            let answer = api::plan(&request).await;
            if self.asked.get_value() == asked {
                self.stage
                    .set(answer.map_or_else(Stage::Refused, Stage::Planned));
            }
        });
    }

    /// Offers to queue what a draft does once every hold has ended. Without `edit` that is the user's own draft.
    pub fn when_idle(self, edit: Option<Edit>) {
        let (is_draft, gpus) = (
            edit.is_none(),
            Vec::from_iter(self.live.gpus.read_untracked().iter().map(Gpu::unheld)),
        );
        let mut draft = if is_draft {
            self.editor.draft.get_untracked()
        } else {
            Draft::default()
        };
        edit.into_iter().for_each(|edit| draft.push(edit));
        let replay = draft.replay(&gpus);
        if is_draft {
            self.editor
                .draft
                .update(|draft| draft.mark_planned(&replay));
        }
        self.asked.update_value(|asked| *asked += 1);
        self.stage.set(Stage::Queueing(replay.plans, is_draft));
        self.refusal.set(None);
        self.is_open.set(true);
    }

    pub fn apply(self, plan: &Plan) {
        let (id, reason) = (plan.id.clone(), self.reason.get_untracked());
        self.is_sending.set(true);
        self.sent.set(Some(id.clone()));
        spawn_local(async move {
            match api::apply(&id, reason).await {
                Ok(operation) => self.begin_following(operation),
                Err(problem) => self.refusal.set(Some(problem)),
            }
            self.is_sending.set(false);
        });
    }

    /// The answer and the stream both lead here, and the first of them counts.
    fn begin_following(self, operation: Operation) {
        if self.sent.read_untracked().as_ref() == Some(&operation.plan) {
            self.sent.set(None);
            self.following.set(Some(operation.id.clone()));
            self.is_open.set(true);
            self.follow(operation);
        }
    }

    async fn fetch(self, id: OperationId) {
        match api::operation(&id).await {
            Ok(operation) => self.follow(operation),
            Err(problem) if problem.code == Code::NotFound => {
                self.following.set(None);
                self.stage.set(Stage::Refused(problem));
            }
            Err(_) => {}
        }
    }

    /// The edits of a GPU stay in the draft unless they were applied.
    fn follow(self, operation: Operation) {
        if self.following.read_untracked().as_ref() != Some(&operation.id) {
            return;
        }
        match operation.outcome {
            None => {}
            Some(outcome) => {
                let applied = operation
                    .gpus
                    .iter()
                    .filter(|gpu| gpu.outcome == Some(Outcome::Applied));
                self.editor
                    .draft
                    .update(|draft| applied.for_each(|gpu| draft.forget(&gpu.plan.gpu.uuid)));
                self.editor.announcement.set(format!(
                    "{}: {}",
                    operation.summary(),
                    outcome.label()
                ));
                self.following.set(None);
                // A failure must be seen, even if the review was put away meanwhile.
                if outcome == Outcome::Applied {
                    self.reason.set(String::new())
                } else {
                    self.is_open.set(true)
                }
            }
        }
        self.stage.set(Stage::Operating(operation));
    }

    /// Why the draft can't be reviewed now.
    pub fn obstacle_to_planning(self) -> Option<DropRefusal> {
        let replay = self.editor.replay.read();
        let nothing = || {
            objection(
                "The draft changes nothing.",
                "Place, move or remove an instance first.",
            )
        };
        let forbidden = || {
            self.live
                .role()
                .may_repartition()
                .and_then(|()| self.may_change_modes(&replay.plans))
                .err()
                .map(Into::into)
        };
        self.not_live()
            .or_else(|| replay.plans.is_empty().then(nothing))
            .or_else(forbidden)
    }

    /// Why a plan no longer stands, so that a new one is needed.
    pub fn overtaken(self, plan: &Plan) -> Option<DropRefusal> {
        let changed = |planned: &GpuPlan| {
            let gpu = self
                .live
                .gpu(&planned.gpu.uuid)
                .filter(|gpu| gpu.revision == planned.revision);
            let Some(gpu) = gpu else {
                return Some(objection(
                    &format!("{} has changed since this plan was made.", planned.gpu),
                    "Plan again to see what your draft does now.",
                ));
            };
            let mode = planned
                .after
                .mig
                .filter(|_| planned.changes_mode())
                .map(|mig| mig.current);
            planner::plan(
                &gpu,
                &Target {
                    mode,
                    ..Goal::exactly(&planned.after.layout).into()
                },
            )
            .err()
            .map(|problem| problem.about(&gpu.id).into())
        };
        let expired = || {
            (self.live.now_ms() >= plan.expires_at_ms)
                .then(|| objection("This plan has expired.", "Plan again."))
        };
        let refused = self
            .refusal
            .get()
            .filter(|problem| problem.code != Code::Unreachable)
            .map(Into::into);
        refused
            .or_else(|| plan.gpus.iter().find_map(changed))
            .or_else(expired)
    }

    /// Why these plans can't be applied now, whatever their steps are.
    pub fn obstacle_to_applying(self, plans: &[GpuPlan]) -> Option<DropRefusal> {
        if let Some(not_live) = self.not_live() {
            return Some(not_live);
        }
        if self
            .live
            .node
            .read()
            .as_ref()
            .is_some_and(|node| node.read_only)
        {
            let advice =
                "To apply plans, start it without --read-only, and with --manage naming the GPUs.";
            return Some(objection(
                "migdeck is read-only, and changes nothing.",
                advice,
            ));
        }
        let mut changed = plans
            .iter()
            .filter(|plan| !plan.steps.is_empty())
            .map(|plan| &plan.gpu);
        let read_only =
            changed.find(|id| self.live.gpu(&id.uuid).is_some_and(|gpu| gpu.read_only))?;
        Some(migdeck_shared::cordon::not_managed(read_only.index).into())
    }

    fn may_change_modes(self, plans: &[GpuPlan]) -> Result<(), Problem> {
        if plans.iter().any(GpuPlan::changes_mode) {
            self.live.role().may_change_mode()
        } else {
            Ok(())
        }
    }

    fn not_live(self) -> Option<DropRefusal> {
        (self.live.status.get() != Status::Live).then(|| {
            objection(
                "The page is not live.",
                "Nothing can be applied until it is. Your draft is kept.",
            )
        })
    }
}

fn objection(cause: &str, advice: &str) -> DropRefusal {
    DropRefusal {
        cause: cause.into(),
        advice: advice.into(),
    }
}
