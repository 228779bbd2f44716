//! The processes and other holds of an instance or a GPU.

use leptos::prelude::*;
use migdeck_shared::{Hold, HoldAt, text};

use crate::state::page;
use crate::ui::state_label;

#[component]
pub fn Holds(holds: Memo<Vec<HoldAt>>) -> impl IntoView {
    let live = page().live;
    let minute = Memo::new(move |_| live.now_ms() / 60_000);
    let row = move |at: HoldAt| {
        match at.hold {
        Hold::Process(process) => {
            let now_ms = untrack(|| live.now_ms());
            view! {
                <li class="card px-2.5 py-2">
                    <p class="flex justify-between gap-2"><b class="truncate">{process.title()}</b><span class="shrink-0">{process.memory_mib.map(text::memory)}</span></p>
                    <p class="text-[11px] text-dim">{process.facts(now_ms).join(" · ")}</p>
                    {process.command.map(|command| view! { <code class="mt-1 line-clamp-3 text-[11px] wrap-anywhere text-dim" title=command.clone()>{command.clone()}</code> })}
                </li>
            }
            .into_any()
        }
        other => view! { <li class="notice" data-tone=other.state().word()><span class="toned">{state_label(other.state())}</span>": " {other.title()}</li> }.into_any(),
    }
    };
    view! {
        <h3 class="caption">"Processes"</h3>
        {move || {
            minute.track();
            match holds.get() {
                holds if holds.is_empty() => view! { <p class="text-dim">"None."</p> }.into_any(),
                holds => view! { <ul class="grid grid-cols-1 gap-[7px]">{holds.into_iter().map(row).collect_view()}</ul> }.into_any(),
            }
        }}
    }
}
