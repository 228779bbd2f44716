//! The GPUs page: the palette of profiles, a card for each GPU, the inspector and the draft bar.

mod card;
mod draft_bar;
mod drop_zones;
mod grid;
mod hints;
mod inspector;
mod notices;
mod palette;
mod ruler;
mod summary;
mod tile;

use leptos::prelude::*;
use migdeck_shared::GpuUuid;

use self::card::GpuCard;
use self::draft_bar::DraftBar;
use self::drop_zones::DragGhost;
use self::hints::{Hints, watch_hints};
use self::inspector::Inspector;
use self::palette::Palette;
use self::summary::Summary;
use crate::components::Notice;
use crate::state::{AppState, ids, use_app};

#[component]
pub fn GpusPage() -> impl IntoView {
    let AppState { live, drag, .. } = use_app();
    on_cleanup(move || drag.clear());
    let uuids: Memo<Vec<GpuUuid>> = Memo::new(move |_| {
        live.gpus
            .read()
            .iter()
            .map(|gpu| gpu.id.uuid.clone())
            .collect()
    });
    let has_gpus = Memo::new(move |_| !uuids.read().is_empty());
    let hints = watch_hints();
    let node_problems = move || {
        let problems = live.node.get()?.problems.into_iter();
        Some(
            problems
                .map(|message| view! { <Notice message /> })
                .collect_view(),
        )
    };
    view! {
        <div
            class="grid grow grid-cols-1 content-start lg:content-stretch"
            class=("lg:grid-cols-[216px_minmax(0,1fr)_308px]", has_gpus)
        >
            <Show when=move || has_gpus.get()>
                <Palette />
            </Show>
            <main
                id=ids::MAIN
                tabindex="-1"
                class="grid grid-cols-1 content-start gap-3 px-2 pt-3.5 pb-20 outline-0 sm:px-4.5"
                class=(["mx-auto", "w-full", "max-w-2xl"], move || !has_gpus.get())
            >
                <h1 class="sr-only">"GPUs"</h1>
                {node_problems}
                <Show when=move || has_gpus.get()>
                    <Summary hint_count=move || hints.read().len() />
                </Show>
                <For each=move || uuids.get() key=GpuUuid::clone let:uuid>
                    <GpuCard uuid />
                </For>
                <Hints hints />
            </main>
            <Show when=move || has_gpus.get()>
                <Inspector />
            </Show>
        </div>
        <DraftBar />
        <DragGhost />
    }
}
