//! "Apply when idle": reviews a change that holds are in the way of, and queues it.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::GpuPlan;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::draft::{Edit, Replay};

use super::parts::{CloseButton, DialogFrame, ObstacleAlert, ReasonField};
use super::plan::gpu_section;
use crate::api;
use crate::components::{Button, TimeField};
use crate::navigation::{Navigator, Tab, use_navigator};
use crate::state::{AppState, Explanation, use_app};

/// Opens the review of a change that is to be applied when idle.
#[component]
pub fn WhenIdleButton(
    /// The edit to queue. Without one, the whole draft is queued.
    #[prop(optional, into)]
    edit: Signal<Option<Edit>>,
    #[prop(optional)] class: &'static str,
    #[prop(default = "Apply when idle…")] label: &'static str,
) -> impl IntoView {
    let AppState { live, review, .. } = use_app();
    let disabled_reason = move || Explanation::of_failure(live.role().may_repartition());
    let open = move || review.start_when_idle(edit.get_untracked());
    view! {
        <Button class disabled_reason on_press=open>
            {label}
        </Button>
    }
}

#[component]
pub fn WhenIdleReview(plans: Vec<GpuPlan>, is_draft: bool) -> impl IntoView {
    let sections = plans.iter().map(gpu_section).collect_view();
    let replay = StoredValue::new(Replay {
        plans,
        conflicts: Vec::new(),
    });
    view! {
        <DialogFrame title="Apply when idle" footer=move || view! { <Footer replay is_draft /> }>
            <p class="text-dim">
                "These are the GPUs as they will be once idle. migdeck applies this by itself \
                 when nothing that it destroys is held. It ends no process, and until then no \
                 new lease lands in its way."
            </p>
            {sections}
        </DialogFrame>
    }
}

#[component]
fn Footer(replay: StoredValue<Replay>, is_draft: bool) -> impl IntoView {
    let app = use_app();
    let navigator = use_navigator();
    let not_before = RwSignal::new(None);
    let gives_up_at = RwSignal::new(None);
    let obstacle = Memo::new(move |_| {
        let plans = &replay.read_value().plans;
        let no_change = plans.is_empty().then(|| {
            Explanation::new(
                "This would change nothing, even once the GPUs are idle.",
                "Go back, and look at the draft.",
            )
        });
        app.review.obstacle_to_applying(plans).or(no_change)
    });
    let submit = move || {
        let replay = replay.get_value();
        let change = CapacityChange::Queue {
            gpus: replay.request().gpus,
            reason: Some(app.review.reason.get_untracked()),
            not_before_ms: not_before.get_untracked(),
            gives_up_at_ms: gives_up_at.get_untracked(),
        };
        let drafted_plans = if is_draft { replay.plans } else { Vec::new() };
        spawn_local(queue(app, navigator, change, drafted_plans));
    };
    view! {
        <ObstacleAlert obstacle />
        <div class="grid w-full grid-cols-2 gap-2.5">
            <TimeField
                label="Not before (else now)"
                value=not_before
                on_change=move |time| not_before.set(time)
            />
            <TimeField
                label="Give up (else a week later)"
                value=gives_up_at
                on_change=move |time| gives_up_at.set(time)
            />
        </div>
        <ReasonField />
        <CloseButton />
        <Button class="main" disabled_reason=obstacle on_press=submit>
            "Queue this change"
        </Button>
    }
}

/// Queues a change. If that succeeds, the GPUs of `drafted_plans` are removed from the draft.
async fn queue(
    app: AppState,
    navigator: Navigator,
    change: CapacityChange,
    drafted_plans: Vec<GpuPlan>,
) {
    let AppState { editor, review, .. } = app;
    let queued = match api::change_capacity(&change).await {
        Ok(queued) => queued,
        Err(problem) => {
            review.refusal.set(Some(problem));
            return;
        }
    };
    editor.draft.update(|draft| {
        for plan in &drafted_plans {
            draft.forget(&plan.gpu.uuid);
        }
    });
    editor.announcement.set(queued.summary);
    review.reason.set(String::new());
    if review.is_open.get_untracked() {
        navigator.open(Tab::Requests);
    }
    review.close();
}
