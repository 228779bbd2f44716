//! A GPU's slices, with the draft drawn over what is there.

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Gpu, GpuPlan, Hold, Mode, Place, State, planner, text};

use super::drop_zones::{Targets, Verdict};
use super::tile::Tile;
use crate::components::{columns, span, span_of, state_label};
use crate::state::page;

#[component]
pub fn Grid(gpu: Memo<Gpu>, plan: Memo<Option<GpuPlan>>) -> impl IntoView {
    let drafted = Memo::new(move |_| {
        plan.get()
            .map_or_else(|| gpu.read().shape(), |plan| plan.after)
    });
    let board = Memo::new(move |_| gpu.read().board.clone());
    let count = Memo::new(move |_| {
        board
            .read()
            .as_ref()
            .map_or(1, |board| board.memory_slices())
    });
    let is_on = Memo::new(move |_| {
        drafted
            .read()
            .mig
            .is_some_and(|mig| mig.current == Mode::On)
    });
    // Where nothing could be read, free slices would be a lie.
    let is_blank =
        Memo::new(move |_| gpu.with(|gpu| gpu.problem.is_some() && gpu.instances.is_empty()));
    let slices = Memo::new(move |_| {
        board
            .read()
            .as_ref()
            .filter(|_| is_on.get())
            .map(|board| Slices::of(board, &drafted.read().layout))
    });
    let places = Memo::new(move |_| drafted.read().layout.places().cloned().collect::<Vec<_>>());

    let unused = move || {
        let slot = |(slice, kind): (u8, Slice)| {
            let (word, short, why) = match kind {
                Slice::Taken(_) => return None,
                Slice::Free => ("free", "free", None),
                Slice::Stranded => (
                    "stranded",
                    "✕",
                    Some("No profile can use this slice while its neighbours stay as they are."),
                ),
            };
            Some(view! {
                <div
                    class="slot"
                    class:hatched=why.is_some()
                    title=why
                    style:grid-column=span(slice, 1)
                >
                    <span class="@max-[3.2rem]:sr-only">{word}</span>
                    <span class="@[3.2rem]:hidden" aria-hidden="true">
                        {short}
                    </span>
                </div>
            })
        };
        slices
            .get()
            .map(|slices| (0..).zip(slices.memory).map(slot).collect_view())
    };
    view! {
        <div class="relative" class:hidden=is_blank>
            <div
                class="slices min-h-[92px]"
                style:grid-template-columns=move || columns(count.get())
                data-gpu=move || gpu.read().id.uuid.to_string()
                data-slices=count
            >
                {move || slices.read().is_none().then(|| view! { <Unpartitioned gpu /> })}
                {unused}
                <For each=move || places.get() key=Place::clone let:place>
                    <Tile gpu drafted place />
                </For>
                <Targets gpu />
            </div>
            <Verdict gpu count />
            <Destroyed gpu plan count />
            {move || slices.get().map(|slices| ruler(gpu, slices))}
        </div>
    }
}

/// A GPU with MIG off, or without MIG.
#[component]
fn Unpartitioned(gpu: Memo<Gpu>) -> impl IntoView {
    move || {
        let gpu = gpu.read();
        let state = State::of(&gpu.holds);
        let (cause, advice) = match (gpu.mode(), &gpu.board) {
            (None, _) => (
                planner::no_mig(&gpu).message,
                "It is shown for its processes only.",
            ),
            (Some(Mode::On), _) => (
                "MIG will be off.".into(),
                "The GPU will be one whole device.",
            ),
            _ if gpu.read_only => (
                "MIG is off.".into(),
                "This GPU is read-only, so migdeck can't turn it on.",
            ),
            _ if state.is_held() => (
                "MIG is off.".into(),
                "It can be enabled once the GPU is idle.",
            ),
            (_, Some(_)) => (
                "MIG is off.".into(),
                "Drop a profile here to enable it and create the instance.",
            ),
            (_, None) => (
                "MIG is off.".into(),
                "This driver lists profiles only once it is on. Select the GPU to turn it on.",
            ),
        };
        let holders = gpu
            .holds
            .iter()
            .map(Hold::title)
            .collect::<Vec<_>>()
            .join(", ");
        view! {
            <div class="slot col-span-full content-center gap-1 px-3 text-center text-[13px]">
                <p>
                    <b class="text-ink">{cause}</b>
                    " "
                    {advice}
                </p>
                {state
                    .is_held()
                    .then(|| {
                        view! {
                            <p class="max-w-full truncate text-ink">
                                <span class="toned" data-tone=state.label()>
                                    {state_label(state)}
                                </span>
                                " · "
                                {holders}
                            </p>
                        }
                    })}
            </div>
        }
    }
}

/// The live instances that the draft destroys. A press on one keeps it after all.
#[component]
fn Destroyed(gpu: Memo<Gpu>, plan: Memo<Option<GpuPlan>>, count: Memo<u8>) -> impl IntoView {
    let editor = page().editor;
    let gone = Memo::new(move |_| {
        plan.get().map(|plan| {
            plan.before
                .layout
                .places()
                .filter(|place| plan.after.layout.get(place).is_none())
                .cloned()
                .collect::<Vec<_>>()
        })
    });
    let strip = move |place: Place| {
        let board = gpu.read_untracked().board.clone()?;
        let (name, label) = (
            place.profile.clone(),
            format!(
                "Destroy {}. Press to keep it",
                text::place(Some(&board), &place)
            ),
        );
        let column = span_of(&board, &place);
        let keep = move |_| {
            let gpu = gpu.get_untracked();
            let drafted = editor.replay.read_untracked().layout_of(&gpu);
            editor.edit(Edit::keep(&gpu, &drafted, &place));
        };
        Some(view! {
            <button
                type="button"
                class="hatched @container row-start-1 mt-[5px] h-6 truncate rounded-[5px] border border-gone px-1.5 text-left text-[11px] text-gone"
                style:grid-column=column
                title=label.clone()
                on:click=keep
            >
                <span class="sr-only">{label.clone()}</span>
                <span aria-hidden="true">
                    "− "<span class="@max-[3rem]:hidden">"Destroy "</span>
                    <s class="@max-[6.5rem]:hidden">{name}</s>
                </span>
            </button>
        })
    };
    view! {
        <div class="slices" style:grid-template-columns=move || columns(count.get())>
            <For each=move || gone.get().unwrap_or_default() key=Place::clone children=strip />
        </div>
    }
}

/// Under each memory slice, its number and its compute slice.
fn ruler(gpu: Memo<Gpu>, slices: Slices) -> impl IntoView {
    let mark = |slice: usize| {
        let compute = slices.compute.get(slice).map(|kind| {
            let state = |place| gpu.read().instance(place).map(|live| live.state().label());
            let (class, tone, word) = match kind {
                Slice::Taken(place) => (
                    "bg-(--rim) opacity-40",
                    state(place).unwrap_or("new"),
                    "taken",
                ),
                Slice::Free => ("border border-line", "idle", "free"),
                Slice::Stranded => ("hatched border border-line text-ink", "idle", "stranded"),
            };
            view! {
                <span
                    class=format!("h-1.5 grow rounded-full {class}")
                    data-tone=tone
                    title=format!("Compute slice {slice}: {word}")
                />
                {(*kind == Slice::Stranded)
                    .then(|| {
                        view! { <span class="font-sans @max-[4.5rem]:hidden">"stranded"</span> }
                    })}
            }
        });
        let caption = (slice == slices.compute.len()).then(
            || view! { <span class="ml-auto font-sans @max-[4.2rem]:hidden">"← compute"</span> },
        );
        view! { <span class="@container flex items-center gap-1.5 pr-1">{slice}{compute}{caption}</span> }
    };
    view! {
        <div
            class="slices mt-1 font-mono text-[10px] text-dim"
            style:grid-template-columns=columns(slices.memory.len() as u8)
            role="img"
            aria-label=slices.summary()
        >
            {(0..slices.memory.len()).map(mark).collect_view()}
        </div>
    }
}
