//! What a tile says: the profile, the state, who holds the instance, and its memory in use.

use leptos::prelude::*;
use migdeck_shared::{
    ComputeInstance, Gpu, Hold, LiveInstance, Memory, Owner, Place, Shape, State, text,
};

use crate::components::{Badge, ProfileName, column_span, grid_columns};
use crate::state::use_app;

/// An instance shows how long it has been idle only after this time.
const MIN_SHOWN_IDLE_MS: u64 = 60_000;

#[component]
pub fn TileContent(
    gpu: Memo<Gpu>,
    drafted: Memo<Shape>,
    place: StoredValue<Place>,
) -> impl IntoView {
    let live = use_app().live;
    let board = gpu.read_untracked().board.clone();
    let profile = place.get_value().profile;
    let compute_slices = board
        .as_ref()
        .and_then(|board| board.profile(&profile))
        .map_or(1, |profile| profile.compute_slices);
    let place_label = text::place(board.as_ref(), &place.read_value());

    let instance = Memo::new(move |_| gpu.read().instance(&place.read_value()).cloned());
    let drafted_compute =
        Memo::new(
            move |_| match drafted.read().layout.get(&place.read_value()) {
                Some(instance) => instance.compute.clone(),
                None => Vec::new(),
            },
        );
    let is_split = Memo::new(
        move |_| !matches!(drafted_compute.read()[..], [only] if only.slices == compute_slices),
    );
    let memory = Memo::new(move |_| {
        if instance.read().as_ref()?.state() != State::Busy {
            return None;
        }
        live.with_telemetry(&gpu.read().id.uuid, |gpu| {
            gpu.instance(&place.read_value())?.memory
        })
    });
    let has_xid = move || {
        gpu.read()
            .xids
            .iter()
            .any(|xid| xid.place == Some(place.get_value()))
    };
    let holders = move || {
        if is_split.get() {
            return split_row(instance.get(), drafted_compute.get(), compute_slices).into_any();
        }
        let holders = instance.read().as_ref().and_then(describe_holders);
        view! { <span class="w-full truncate text-[11px] @max-[2.8rem]:hidden">{holders}</span> }
            .into_any()
    };
    view! {
        <span class="sr-only">{format!("{place_label},")}</span>
        <span class="flex w-full items-baseline justify-between gap-2" aria-hidden="true">
            <ProfileName name=profile />
            <span class="text-[11px] text-dim @max-[10.5rem]:hidden">
                {move || memory.get().map(text::memory_use)}
            </span>
        </span>
        <StateLine instance drafted_compute is_split />
        {holders}
        <Show when=has_xid>
            <span class="text-[11px] text-gone">"! Xid"</span>
        </Show>
        <MemoryBar memory />
    }
}

/// It keeps its space when there is no reading, so that all tiles have the same height.
#[component]
fn MemoryBar(memory: Memo<Option<Memory>>) -> impl IntoView {
    let width = move || format!("{}%", memory.get().map_or(0, |memory| memory.percent()));
    view! {
        <span
            class="mt-auto block h-1 w-full shrink-0 rounded-full bg-page"
            class:invisible=move || memory.read().is_none()
        >
            <span class="block h-1 rounded-full bg-busy transition-[width]" style:width=width />
        </span>
    }
}

#[component]
fn StateLine(
    instance: Memo<Option<LiveInstance>>,
    drafted_compute: Memo<Vec<ComputeInstance>>,
    is_split: Memo<bool>,
) -> impl IntoView {
    let live = use_app().live;
    let state = Memo::new(move |_| instance.read().as_ref().map(LiveInstance::state));
    let detail = Memo::new(move |_| {
        let instance = instance.get()?;
        let compute = drafted_compute.get();
        if instance.geometry().compute != compute {
            return Some(" · new split".to_owned());
        }
        match instance.state() {
            State::Idle => {
                let idle_ms = live.now_ms().saturating_sub(instance.idle_since_ms?);
                (idle_ms > MIN_SHOWN_IDLE_MS).then(|| format!(" for {}", text::duration(idle_ms)))
            }
            State::Busy if is_split.get() => Some(format!(
                " · {}",
                text::count(compute.len(), "compute instance")
            )),
            State::Busy => Some(" · locked".to_owned()),
            State::Reserved | State::Unknown => None,
        }
    });
    view! {
        <span class="toned w-full state">
            <span aria-hidden="true">
                {move || format!("{} ", state.get().map_or('+', State::symbol))}
            </span>
            {move || text::capitalised(state.get().map_or("create", State::label))}
            <span class="@max-[5.2rem]:hidden">{detail}</span>
        </span>
    }
}

/// For example, "python train.py · Slurm job 48213 · +1 more". A pod is named first.
fn describe_holders(instance: &LiveInstance) -> Option<String> {
    let most_important = Hold::most_important(instance.all_holds())?;
    if let Some(pod) = instance.all_holds().find(|hold| is_pod(hold)) {
        let other = (pod != most_important).then(|| most_important.title());
        return Some(text::join_with_dots([Some(pod.title()), other]));
    }
    let others = instance.all_holds().count() - 1;
    Some(text::join_with_dots([
        Some(most_important.title()),
        slurm_job(most_important),
        (others > 0).then(|| format!("+{others} more")),
    ]))
}

fn is_pod(hold: &Hold) -> bool {
    matches!(
        hold,
        Hold::Reservation {
            owner: Owner::Pod { .. }
        }
    )
}

fn slurm_job(hold: &Hold) -> Option<String> {
    let Hold::Process(process) = hold else {
        return None;
    };
    let owner = process.owner.as_ref()?;
    matches!(owner, Owner::SlurmJob { .. }).then(|| owner.to_string())
}

/// The compute instances of a split instance, side by side.
fn split_row(
    instance: Option<LiveInstance>,
    drafted_compute: Vec<ComputeInstance>,
    compute_slices: u8,
) -> impl IntoView {
    let cells = drafted_compute.iter().map(|&compute| {
        let badge = compute_badge(instance.as_ref(), compute);
        view! {
            <span
                class="row-start-1 truncate rounded-sm border border-(--rim) px-1 py-px \
                data-[tone=new]:border-dashed"
                data-tone=badge.tone
                style:grid-column=column_span(compute.start, compute.slices)
            >
                {format!("{}c {}", compute.slices, badge.text)}
            </span>
        }
    });
    let placeholder = drafted_compute.is_empty().then(
        || view! { <span class="col-span-full truncate text-dim">"no compute instance"</span> },
    );
    view! {
        <span
            class="mt-0.5 grid w-full gap-1 text-[11px]"
            style:grid-template-columns=grid_columns(compute_slices)
        >
            {placeholder}
            {cells.collect_view()}
        </span>
    }
}

fn compute_badge(instance: Option<&LiveInstance>, compute: ComputeInstance) -> Badge {
    let Some(instance) = instance else {
        return Badge::new("new", "+ new");
    };
    let Some(live_compute) = instance.compute_at(compute) else {
        return Badge::new("new", "+ new");
    };
    match Hold::most_important(live_compute.holds.iter().chain(&instance.holds)) {
        Some(hold) => Badge::new(
            hold.state().label(),
            format!("{} {}", hold.state().symbol(), hold.title()),
        ),
        None => Badge::new("idle", "○ idle"),
    }
}
