//! The main page: the palette, a card for each GPU, the inspector and the draft bar.

mod card;
mod draft_bar;
mod drop_zones;
mod grid;
mod hints;
mod inspector;
mod notices;
mod palette;
mod tile;

use leptos::prelude::*;
use migdeck_shared::{GpuUuid, State, slices};

use self::inspector::Inspector;
use crate::components::Notice;
use crate::state::{Page, ids, page};

#[component]
pub fn Gpus() -> impl IntoView {
    let Page { live, hand, .. } = page();
    on_cleanup(move || hand.empty());
    let uuids = Memo::new(move |_| {
        live.gpus
            .read()
            .iter()
            .map(|gpu| gpu.id.uuid.clone())
            .collect::<Vec<_>>()
    });
    let hints = hints::current();
    let has_gpus = Memo::new(move |_| !uuids.read().is_empty());
    let problems = move || {
        live.node
            .get()
            .unwrap_or_default()
            .problems
            .into_iter()
            .map(|about| view! { <Notice about /> })
            .collect_view()
    };
    view! {
        <div
            class="grid grow grid-cols-1 content-start lg:content-stretch"
            class=("lg:grid-cols-[216px_minmax(0,1fr)_308px]", has_gpus)
        >
            <Show when=move || has_gpus.get()>
                <palette::Palette />
            </Show>
            <main
                id=ids::MAIN
                tabindex="-1"
                class="grid grid-cols-1 content-start gap-3 px-2 pt-3.5 pb-20 outline-0 sm:px-4.5"
                class=(["mx-auto", "w-full", "max-w-2xl"], move || !has_gpus.get())
            >
                <h1 class="sr-only">"GPUs"</h1>
                {problems}
                <Show when=move || has_gpus.get()>
                    <Summary hints=Signal::derive(move || hints.read().len()) />
                </Show>
                <For each=move || uuids.get() key=GpuUuid::clone let:uuid>
                    <card::Card uuid />
                </For>
                <hints::Hints hints />
            </main>
            <Show when=move || has_gpus.get()>
                <Inspector />
            </Show>
        </div>
        <draft_bar::DraftBar />
        <drop_zones::Ghost />
    }
}

#[component]
fn Summary(hints: Signal<usize>) -> impl IntoView {
    let live = page().live;
    let figure = |number: usize, word: &'static str| {
        view! {
            <span>
                <b class="text-lg">{number}</b>
                <span class="text-dim">" " {word}</span>
            </span>
        }
    };
    move || {
        let gpus = live.gpus.read();
        let count = |state: State| {
            gpus.iter()
                .flat_map(|gpu| &gpu.instances)
                .filter(|instance| instance.state() == state)
                .count()
        };
        let states = State::ALL
            .into_iter()
            .filter(|&state| count(state) > 0 || matches!(state, State::Busy | State::Idle));
        let open = gpus.iter().filter(|gpu| gpu.is_open_to_changes());
        let largest = open.filter_map(|gpu| {
            Some((
                gpu,
                slices::largest_that_fits(gpu.board.as_ref()?, &gpu.layout())?,
            ))
        });
        let largest = largest.min_by_key(|(_, profile)| {
            std::cmp::Reverse((profile.memory_mib, profile.compute_slices))
        });
        view! {
            <div class="flex flex-wrap items-baseline gap-x-6">
                {figure(gpus.len(), if gpus.len() == 1 { "GPU" } else { "GPUs" })}
                {states.map(|state| figure(count(state), state.label())).collect_view()}
                <button
                    type="button"
                    class="link min-w-11 text-left"
                    class:invisible=move || hints.get() == 0
                    on:click=|_| crate::browser::focus_soon(ids::HINTS.into())
                >
                    {move || migdeck_shared::text::count(hints.get(), "hint")}
                </button>
                {largest
                    .map(|(gpu, profile)| {
                        view! {
                            <span class="text-dim sm:ml-auto">
                                "Largest that fits now: "
                                <b class="font-mono text-ink">{profile.name.clone()}</b>
                                {format!(" on {}", gpu.id)}
                            </span>
                        }
                    })}
            </div>
        }
    }
}
