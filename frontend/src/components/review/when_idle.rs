//! "Apply when idle": reviewing a change that holds are in the way of, and queueing it.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::GpuPlan;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::draft::{DropRefusal, Edit, Replay};

use super::{Close, Frame, Reason};
use crate::components::{Button, Notice, TimeField};
use crate::navigation::{Tab, use_navigator};
use crate::state::{Page, page};
use crate::{api, browser};

/// Opens that review for one edit, or without `edit` for the draft.
#[component]
pub fn WhenIdle(
    #[prop(optional, into)] edit: Signal<Option<Edit>>,
    #[prop(optional)] class: &'static str,
    #[prop(default = "Apply when idle…")] words: &'static str,
) -> impl IntoView {
    let Page { live, review, .. } = page();
    let objection = Signal::derive(move || live.role().may_repartition().err().map(Into::into));
    view! {
        <Button class objection on_press=move || review.when_idle(edit.get_untracked())>
            {words}
        </Button>
    }
}

#[component]
pub fn Queueing(plans: Vec<GpuPlan>, is_draft: bool) -> impl IntoView {
    let (Page { review, editor, .. }, navigator) = (page(), use_navigator());
    let (sections, is_empty) = (
        plans.iter().map(super::plan::section).collect_view(),
        plans.is_empty(),
    );
    let (replay, [from, until]) = (
        StoredValue::new(Replay {
            plans,
            conflicts: Vec::new(),
        }),
        [(); 2].map(|()| RwSignal::new(None)),
    );
    let queue = move || {
        let replay = replay.get_value();
        let change = CapacityChange::Queue {
            gpus: replay.request().gpus,
            reason: Some(review.reason.get_untracked()),
            not_before_ms: from.get_untracked(),
            gives_up_at_ms: until.get_untracked(),
        };
        spawn_local(async move {
            match api::change_capacity(&change).await {
                Err(problem) => review.refusal.set(Some(problem)),
                Ok(done) => {
                    editor.draft.update(|draft| {
                        replay
                            .plans
                            .iter()
                            .filter(|_| is_draft)
                            .for_each(|plan| draft.forget(&plan.gpu.uuid))
                    });
                    editor.announcement.set(done.summary);
                    review.reason.set(String::new());
                    if review.is_open.get_untracked() {
                        navigator.open(Tab::Requests);
                    }
                    review.is_open.set(false);
                }
            }
        });
    };
    let nothing = move || {
        is_empty.then(|| DropRefusal {
            cause: "This would change nothing, even once the GPUs are idle.".into(),
            advice: "Go back, and look at the draft.".into(),
        })
    };
    let obstacle = Signal::derive(move || {
        review
            .obstacle_to_applying(&replay.read_value().plans)
            .or_else(nothing)
    });
    let actions = move || {
        view! {
            <div role="alert" class="w-full *:mb-1">
                {move || {
                    obstacle
                        .get()
                        .or(review.refusal.get().map(Into::into))
                        .map(|about| view! { <Notice about tone="gone" /> })
                }}
            </div>
            <div class="grid w-full grid-cols-2 gap-2.5">
                <TimeField
                    label="Not before (else now)"
                    value=from
                    on_choose=move |time: String| from.set(browser::parse_time(&time))
                />
                <TimeField
                    label="Give up (else a week later)"
                    value=until
                    on_choose=move |time: String| until.set(browser::parse_time(&time))
                />
            </div>
            <Reason />
            <Close />
            <Button class="main" objection=obstacle on_press=queue>
                "Queue this change"
            </Button>
        }
    };
    view! {
        <Frame title="Apply when idle" actions>
            <p class="text-dim">
                "These are the GPUs as they will be once idle. migdeck applies this by itself when nothing that it destroys is held. It ends no process, and until then no new lease lands in its way."
            </p>
            {sections}
        </Frame>
    }
}
