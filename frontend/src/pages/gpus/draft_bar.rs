//! The bar at the bottom: what the draft would do, its conflicts, and the way to the review.

use leptos::prelude::*;
use migdeck_shared::draft::{Conflict, Draft, DropRefusal};
use migdeck_shared::{Code, Step, text};

use crate::components::review::WhenIdle;
use crate::components::{Button, LastObjection, Notice};
use crate::state::{Page, ids, page};

#[component]
pub fn DraftBar() -> impl IntoView {
    let Page {
        editor,
        review,
        hand,
        ..
    } = page();
    let lacking = move |has: fn(&Draft) -> bool, what: &'static str| {
        Signal::derive(move || {
            (!has(&editor.draft.read())).then(|| DropRefusal {
                cause: format!("There is nothing to {what}."),
                advice: "Drag a profile onto a GPU to begin a draft.".into(),
            })
        })
    };
    let conflicts = Memo::new(move |_| editor.replay.read().conflicts.clone());
    let conflict = move |conflict: Conflict| {
        let Conflict {
            position,
            label,
            problem,
        } = conflict;
        let when_idle =
            (problem.code == Code::Held).then(|| view! { <WhenIdle class="small shrink-0" /> });
        let about = DropRefusal {
            cause: format!("Conflict: {label}"),
            advice: format!("{} The edit is left out while that is so.", problem.message),
        };
        view! {
            <Notice about>
                {when_idle}
                <Button
                    class="small shrink-0"
                    on_press=move || editor.draft.update(|draft| draft.drop_edit(position))
                >
                    "Drop the edit"
                </Button>
            </Notice>
        }
    };
    let is_applying = Memo::new(move |_| review.following.read().is_some());
    let open_review = move || {
        hand.empty();
        editor.objection.set(None);
        if is_applying.get_untracked() {
            review.is_open.set(true)
        } else {
            review.start()
        }
    };
    view! {
        <section
            class="sticky bottom-0 z-30 border-t border-line bg-card px-2 py-2.5 sm:px-5"
            aria-label="Draft"
        >
            <div role="alert" class="grid max-h-[35dvh] gap-2 overflow-y-auto *:last:mb-2.5">
                {move || conflicts.get().into_iter().map(conflict).collect_view()}
                <LastObjection />
            </div>
            <div class="flex flex-wrap items-center gap-x-3.5 gap-y-2">
                <Tally />
                <div class="ml-auto flex gap-2 whitespace-nowrap max-sm:text-xs">
                    <Button
                        objection=lacking(|draft| draft.last().is_some(), "undo")
                        on_press=move || editor.undo()
                    >
                        "Undo"
                    </Button>
                    <Button
                        objection=lacking(|draft| draft.next().is_some(), "redo")
                        on_press=move || editor.redo()
                    >
                        "Redo"
                    </Button>
                    <Button
                        objection=lacking(|draft| draft.last().is_some(), "discard")
                        on_press=move || editor.draft.update(Draft::discard)
                    >
                        "Discard"
                    </Button>
                    <Button
                        class="main"
                        attr:id=ids::REVIEW
                        objection=Signal::derive(move || {
                            review.obstacle_to_planning().filter(|_| !is_applying.get())
                        })
                        on_press=open_review
                    >
                        {move || if is_applying.get() { "Show progress" } else { "Review plan" }}
                    </Button>
                </div>
            </div>
        </section>
    }
}

#[component]
fn Tally() -> impl IntoView {
    let Page {
        live, editor, hand, ..
    } = page();
    move || {
        if let Some(carried) = hand
            .carried
            .get()
            .filter(|_| hand.pointer.read_untracked().is_none())
        {
            return view! {
                <p>
                    <b class="font-mono">{carried.profile}</b>
                    " is in hand. "
                    <span class="text-dim">"Choose one of the outlined places."</span>
                </p>
                <Button class="small" on_press=move || hand.put_down()>
                    "Put it down"
                </Button>
            }
            .into_any();
        }
        let replay = editor.replay.read();
        let steps = || replay.plans.iter().flat_map(|plan| &plan.steps);
        if steps().next().is_none() {
            return view! {
                <p class="text-dim">
                    "No changes drafted. "
                    <span class="max-sm:hidden">
                        "Drag a profile onto a GPU, or click one and then a place."
                    </span>
                </p>
            }
            .into_any();
        }
        let tally = |wanted: fn(&Step) -> bool, class: &'static str, sign: &str, word: &str| {
            let count = steps().filter(|step| wanted(step)).count();
            (count > 0)
                .then(|| view! { <span class=class>{format!("{sign} {count} {word}")}</span> })
        };
        let held = live
            .gpus
            .read()
            .iter()
            .flat_map(|gpu| &gpu.instances)
            .filter(|instance| instance.state().is_held())
            .count();
        view! {
            <b>
                {format!(
                    "{} on {}",
                    text::count(steps().count(), "change"),
                    text::gpus(replay.plans.iter().map(|plan| plan.gpu.index)),
                )}
            </b>
            {tally(Step::creates, "text-new", "+", "create")}
            {tally(Step::destroys, "text-gone", "−", "destroy")}
            {tally(Step::concerns_mode, "text-doubt", "→", "mode change")}
            {(held > 0)
                .then(|| {
                    view! {
                        <span class="text-dim max-md:hidden">
                            {format!(
                                "Work on {} carries on",
                                text::count(held, "busy or reserved instance"),
                            )}
                        </span>
                    }
                })}
        }
        .into_any()
    }
}
