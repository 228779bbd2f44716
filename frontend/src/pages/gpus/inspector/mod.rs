//! The details of what is selected, and what can be done to it.

mod chart;
mod cordon;
mod gpu;
mod holds;
mod instance;
mod origin;
mod usage;

use leptos::prelude::*;
use migdeck_shared::{Gpu, State};

use crate::components::state_label;
use crate::state::{Page, Selection, page};

#[component]
pub fn Inspector() -> impl IntoView {
    let Page {
        live, editor, hand, ..
    } = page();
    // An instance that is neither there nor drafted any more can't be shown.
    let selection = Memo::new(move |_| {
        let selection = editor.selection.get()?;
        let gpu = live.gpu(&selection.uuid)?;
        selection
            .place
            .as_ref()
            .is_none_or(|place| editor.replay.read().layout_of(&gpu).get(place).is_some())
            .then_some(selection)
    });
    let details = move || match selection.get() {
        None => view! { <Guide /> }.into_any(),
        Some(Selection { uuid, place }) => {
            let gpu: Memo<Gpu> = Memo::new(move |last: Option<&Gpu>| {
                live.gpu(&uuid).or(last.cloned()).unwrap_or_default()
            });
            match place {
                Some(place) => view! { <instance::InstanceDetails gpu place /> }.into_any(),
                None => view! { <gpu::GpuDetails gpu /> }.into_any(),
            }
        }
    };
    view! {
        <aside
            class="border-line max-lg:fixed max-lg:inset-x-0 max-lg:bottom-0 max-lg:z-25 max-lg:pb-14 max-sm:pb-20 max-lg:rounded-t-xl max-lg:border-t max-lg:border-edge max-lg:bg-page max-lg:shadow-[0_-8px_30px_#0005] lg:border-l"
            class=(
                "max-lg:hidden",
                move || {
                    selection.read().is_none() || hand.carried.read().is_some()
                        || editor.objection.read().is_some()
                },
            )
            aria-label="Inspector"
        >
            <div class="relative max-h-[45dvh] overflow-y-auto px-4 pb-4 lg:sticky lg:top-12 lg:max-h-[calc(100dvh-7rem)]">
                <Show when=move || selection.read().is_some()>
                    <button
                        type="button"
                        class="absolute top-2.5 right-2.5 size-7 rounded-md text-dim hover:text-ink"
                        aria-label="Close the inspector"
                        on:click=move |_| editor.selection.set(None)
                    >
                        "✕"
                    </button>
                </Show>
                {details}
            </div>
        </aside>
    }
}

#[component]
fn Guide() -> impl IntoView {
    let meaning = |state: State| match state {
        State::Busy => "has a process",
        State::Reserved => "is assigned to something",
        State::Unknown => "could not be checked",
        State::Idle => "may be changed",
    };
    let keys = [
        ("Enter", "pick up a profile, or drop it"),
        ("← ↑ → ↓", "choose a place, or a tile"),
        ("M", "move the tile"),
        ("Delete", "remove the tile"),
        ("Esc", "put it down"),
        ("Ctrl Z", "undo; with Shift, redo"),
    ];
    view! {
        <h2 class="caption">"Inspector"</h2>
        <p class="text-dim">
            "Select an instance to see its processes and its UUID, or to move, split or remove it."
        </p>
        <h3 class="caption">"States"</h3>
        <dl class="grid grid-cols-[6rem_1fr] gap-y-1.5">
            {State::ALL
                .map(|state| {
                    view! {
                        <dt class="toned" data-tone=state.label()>
                            {state_label(state)}
                        </dt>
                        <dd class="text-dim">{meaning(state)}</dd>
                    }
                })}
        </dl>
        <p class="mt-2 text-dim">
            "Only idle instances are ever destroyed, and nothing changes until you apply a plan."
        </p>
        <h3 class="caption">"Keys"</h3>
        <dl class="grid grid-cols-[6rem_1fr] gap-y-1.5">
            {keys
                .map(|(key, action)| {
                    view! {
                        <dt>
                            <kbd class="rounded-sm border border-line px-1.5 py-px text-[11px]">
                                {key}
                            </kbd>
                        </dt>
                        <dd class="text-dim">{action}</dd>
                    }
                })}
        </dl>
    }
}

/// One line of a list of figures. A figure that the driver lacks says so, and is never shown as zero.
#[component]
fn Figure(name: &'static str, #[prop(into)] value: Signal<Option<String>>) -> impl IntoView {
    let value = Memo::new(move |_| value.get());
    view! {
        <div class="flex justify-between gap-3 py-1">
            <dt class="text-dim">{name}</dt>
            <dd class="text-right tabular-nums" class:text-dim=move || value.read().is_none()>
                {move || value.get().unwrap_or_else(|| "unavailable".into())}
            </dd>
        </div>
    }
}
