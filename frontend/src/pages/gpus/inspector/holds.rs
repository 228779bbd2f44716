//! The processes and other holds of an instance or a GPU.

use leptos::prelude::*;
use migdeck_shared::api::{Action, GpuSelector};
use migdeck_shared::{Gpu, Hold, HoldAt, Owner, Place, text};

use crate::components::{ActionButton, state_label};
use crate::state::page;

#[component]
pub fn Holds(holds: Memo<Vec<HoldAt>>) -> impl IntoView {
    let live = page().live;
    let minute = Memo::new(move |_| live.now_ms() / 60_000);
    let row = move |at: HoldAt| match at.hold {
        Hold::Process(process) => {
            let now_ms = untrack(|| live.now_ms());
            view! {
                <li class="card px-2.5 py-2">
                    <p class="flex justify-between gap-2">
                        <b class="truncate">{process.title()}</b>
                        <span class="shrink-0">{process.memory_mib.map(text::memory)}</span>
                    </p>
                    <p class="text-[11px] text-dim">{process.facts(now_ms).join(" · ")}</p>
                    {process
                        .command
                        .as_deref()
                        .map(text::plain)
                        .map(|command| {
                            view! {
                                <code
                                    class="mt-1 line-clamp-3 text-[11px] wrap-anywhere text-dim"
                                    title=command.clone()
                                >
                                    {command.clone()}
                                </code>
                            }
                        })}
                </li>
            }
            .into_any()
        }
        other => view! {
            <li class="notice text-xs" data-tone=other.state().label()>
                <span class="toned">{state_label(other.state())}</span>
                ": "
                {other.title()}
            </li>
        }
        .into_any(),
    };
    view! {
        <h3 class="caption">"Processes and holds"</h3>
        {move || {
            minute.get();
            match holds.get() {
                holds if holds.is_empty() => view! { <p class="text-dim">"None."</p> }.into_any(),
                holds => {
                    view! {
                        <ul class="grid grid-cols-1 gap-[7px]">
                            {holds.into_iter().map(row).collect_view()}
                        </ul>
                    }
                        .into_any()
                }
            }
        }}
    }
}

/// Pins the instance with a note, or takes its pin off.
#[component]
pub fn Pin(gpu: Memo<Gpu>, place: StoredValue<Place>) -> impl IntoView {
    let editor = page().editor;
    let is_pin = |hold: &Hold| {
        matches!(
            hold,
            Hold::Reservation {
                owner: Owner::Pin { .. }
            }
        )
    };
    let is_pinned = Memo::new(move |_| {
        gpu.read()
            .instance(&place.read_value())
            .is_some_and(|live| live.holds.iter().any(is_pin))
    });
    let (note, start) = (RwSignal::new(String::new()), place.read_value().start);
    let action = Signal::derive(move || {
        let gpu = GpuSelector::Uuid(gpu.read().id.uuid.to_string());
        if is_pinned.get() {
            Action::Unpin { gpu, start }
        } else {
            Action::Pin {
                gpu,
                start,
                note: note.get(),
            }
        }
    });
    view! {
        <form
            class="mt-2 flex gap-2"
            on:submit=move |event| {
                event.prevent_default();
                editor.act(action.get_untracked())
            }
        >
            <Show when=move || !is_pinned.get()>
                <input
                    class="field py-1 text-xs"
                    aria-label="Note for a pin"
                    placeholder="Keep it for…"
                    autocomplete="off"
                    bind:value=note
                />
            </Show>
            <ActionButton action>
                {move || if is_pinned.get() { "Unpin" } else { "Pin" }}
            </ActionButton>
        </form>
    }
}
