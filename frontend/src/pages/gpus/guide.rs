//! What the inspector shows while nothing is selected: the states and the keyboard shortcuts.

use leptos::prelude::*;
use migdeck_shared::State;

use crate::components::state_label;

const SHORTCUTS: [(&str, &str); 6] = [
    ("Enter", "pick up a profile, or drop it"),
    ("← ↑ → ↓", "choose a place, or a tile"),
    ("M", "move the tile"),
    ("Delete", "remove the tile"),
    ("Esc", "put it down"),
    ("Ctrl Z", "undo; with Shift, redo"),
];

#[component]
pub fn Guide() -> impl IntoView {
    view! {
        <h2 class="caption">"Inspector"</h2>
        <p class="text-dim">
            "Select an instance to see its processes and its UUID, or to move, split or remove it."
        </p>
        <h3 class="caption">"States"</h3>
        <dl class="grid grid-cols-[6rem_1fr] gap-y-1.5">{State::ALL.map(state_row)}</dl>
        <p class="mt-2 text-dim">
            "Only idle instances are ever destroyed, and nothing changes until you apply a plan."
        </p>
        <h3 class="caption">"Keys"</h3>
        <dl class="grid grid-cols-[6rem_1fr] gap-y-1.5">
            {SHORTCUTS.map(|(key, action)| shortcut_row(key, action))}
        </dl>
    }
}

fn state_row(state: State) -> impl IntoView {
    let meaning = match state {
        State::Busy => "has a process",
        State::Reserved => "is assigned to something",
        State::Unknown => "could not be checked",
        State::Idle => "may be changed",
    };
    view! {
        <dt class="toned" data-tone=state.label()>
            {state_label(state)}
        </dt>
        <dd class="text-dim">{meaning}</dd>
    }
}

fn shortcut_row(key: &'static str, action: &'static str) -> impl IntoView {
    view! {
        <dt>
            <kbd class="rounded-sm border border-line px-1.5 py-px text-[11px]">{key}</kbd>
        </dt>
        <dd class="text-dim">{action}</dd>
    }
}
