//! The review: the daemon's plan, the one button that touches hardware, and the steps as they happen.

mod plan;
mod progress;
mod when_idle;

use leptos::prelude::*;
use migdeck_shared::api::MAX_REASON_CHARS;

pub use when_idle::WhenIdle;

use crate::browser;
use crate::components::{Button, Notice};
use crate::state::{Page, Stage, ids, page};

const TITLE: &str = "review-title";

#[component]
pub fn ReviewDialog() -> impl IntoView {
    let Page { review, editor, .. } = page();
    let dialog = NodeRef::<leptos::html::Dialog>::new();
    Effect::new(move || match (dialog.get(), review.is_open.get()) {
        (Some(dialog), true) if !dialog.open() => _ = dialog.show_modal(),
        (Some(dialog), false) => dialog.close(),
        _ => {}
    });
    // Going back leaves the page that the review belongs to.
    let going = window_event_listener(leptos::ev::popstate, move |_| review.is_open.set(false));
    on_cleanup(move || going.remove());
    // An operation's progress must not rebuild the dialog, and take the focus with it.
    let frame = Memo::new(move |_| match review.stage.get() {
        Stage::Operating(operation) => Err(operation.id),
        other => Ok(other),
    });
    let body = move || {
        // Never on Apply: a second press of Enter must not change hardware.
        browser::focus_soon(TITLE.into());
        match frame.get() {
            Ok(Stage::Planned(plan)) => view! { <plan::Planned plan /> }.into_any(),
            Ok(Stage::Queueing(plans, is_draft)) => {
                view! { <when_idle::Queueing plans is_draft /> }.into_any()
            }
            Ok(Stage::Refused(about)) => view! {
                <Frame
                    title="No plan"
                    actions=move || {
                        view! {
                            <Close />
                            <WhenIdle />
                            <PlanAgain />
                        }
                    }
                >
                    <div role="alert">
                        <Notice about tone="gone" />
                    </div>
                </Frame>
            }
            .into_any(),
            Ok(_) => view! {
                <Frame title="Review plan" actions=Close>
                    <p class="text-dim">"Reading the GPUs afresh…"</p>
                </Frame>
            }
            .into_any(),
            Err(_) => view! { <progress::Operating /> }.into_any(),
        }
    };
    let closed = move |_: web_sys::Event| {
        review.is_open.set(false);
        editor.objection.set(None);
        browser::focus_soon(ids::REVIEW.into());
    };
    view! {
        <dialog
            node_ref=dialog
            class="card m-auto max-h-[92dvh] w-[min(50rem,100vw-1rem)] max-w-none flex-col text-ink shadow-2xl backdrop:bg-[#000a] open:flex"
            aria-labelledby=TITLE
            on:close=closed
        >
            <Show when=move || review.is_open.get()>{body}</Show>
        </dialog>
    }
}

#[component]
fn Frame(
    #[prop(into)] title: Signal<String>,
    #[prop(into)] actions: ViewFn,
    children: Children,
) -> impl IntoView {
    view! {
        <h2
            id=TITLE
            tabindex="-1"
            class="border-b border-line px-3 py-3.5 text-base font-semibold outline-0 sm:px-5"
        >
            {title}
        </h2>
        <div
            class="grid grid-cols-1 gap-4 overflow-y-auto px-3 py-4 -outline-offset-2 sm:px-5"
            tabindex="0"
            role="group"
            aria-label="Details"
        >
            {children()}
        </div>
        <div class="flex flex-wrap items-end justify-end gap-2 border-t border-line px-3 py-3 sm:px-5">
            {actions.run()}
        </div>
    }
}

#[component]
fn Close() -> impl IntoView {
    let review = page().review;
    view! { <Button on_press=move || review.is_open.set(false)>"Back to the GPUs"</Button> }
}

#[component]
fn PlanAgain() -> impl IntoView {
    let review = page().review;
    view! {
        <Button
            class="main"
            objection=Signal::derive(move || review.obstacle_to_planning())
            on_press=move || review.start()
        >
            "Plan again"
        </Button>
    }
}

#[component]
fn Reason() -> impl IntoView {
    view! {
        <label class="mb-1 grid w-full gap-1">
            <span>
                <b>"Reason"</b>
                <span class="text-dim">" for the audit log"</span>
            </span>
            <input
                class="field"
                maxlength=MAX_REASON_CHARS
                placeholder="Why, and for whom"
                autocomplete="off"
                bind:value=page().review.reason
            />
        </label>
    }
}
