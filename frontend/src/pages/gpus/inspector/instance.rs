//! One instance in the inspector: its figures, its UUIDs, and moving, removing and splitting it.

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::{Gpu, LiveInstance, Place, State, planner, text};

use super::Figure;
use super::chart::Chart;
use super::holds::{Holds, Pin};
use super::origin::Origin;
use super::usage::Using;
use crate::components::review::WhenIdle;
use crate::components::{Button, Copyable, state_label};
use crate::state::{Page, page};

#[component]
pub fn InstanceDetails(gpu: Memo<Gpu>, place: Place) -> impl IntoView {
    let Page {
        live, editor, hand, ..
    } = page();
    let (id, board) = gpu.with_untracked(|gpu| (gpu.id.clone(), gpu.board.clone()));
    let profile = board
        .as_ref()
        .and_then(|board| board.profile(&place.profile))
        .cloned();
    let (heading, name) = (
        format!("{id} · {}", text::slices(board.as_ref(), &place)),
        place.profile.clone(),
    );
    let (uuid, place) = (StoredValue::new(id.uuid), StoredValue::new(place));

    let state = Memo::new(move |_| {
        gpu.read()
            .instance(&place.read_value())
            .map(LiveInstance::state)
    });
    let exists = Memo::new(move |_| state.read().is_some());
    let standing = move || match state.get() {
        None => "+ Drafted: it doesn't exist yet".to_owned(),
        Some(State::Idle) => format!("{}: it may be changed", state_label(State::Idle)),
        Some(state) => format!("{}: no change will destroy it", state_label(state)),
    };
    let uuids = Memo::new(move |_| {
        let compute = gpu
            .read()
            .instance(&place.read_value())
            .map(|live| live.compute.clone())
            .unwrap_or_default();
        compute
            .iter()
            .filter_map(|part| {
                Some((
                    (compute.len() > 1).then_some(part.geometry),
                    part.uuid.clone()?,
                ))
            })
            .collect::<Vec<_>>()
    });
    let uuid_rows = move || {
        let row = |(part, text): (Option<migdeck_shared::ComputeInstance>, String)| {
            view! {
                <div class="mb-1.5 flex items-center gap-2">
                    {part
                        .map(|part| {
                            view! { <b class="font-mono">{format!("{}c", part.slices)}</b> }
                        })} <div class="grow">
                        <Copyable text />
                    </div>
                </div>
            }
        };
        uuids.get().into_iter().map(row).collect_view()
    };
    let figure = move |read: fn(&LiveInstance) -> Option<String>| {
        Signal::derive(move || {
            live.reading(&uuid.read_value(), |gpu| {
                read(gpu.instance(&place.read_value())?)
            })
        })
    };
    let (memory, size) = (
        figure(|live| live.memory.map(text::memory_use)),
        profile
            .as_ref()
            .map(|profile| format!("{} GiB", text::gib(profile.memory_mib))),
    );
    let profile_id = profile.as_ref().map(|profile| profile.id.to_string());
    let compute_ids = figure(|live| {
        let ids: Vec<String> = live
            .compute
            .iter()
            .map(|compute| compute.id.to_string())
            .collect();
        Some(if ids.is_empty() {
            "none".into()
        } else {
            ids.join(", ")
        })
    });
    let compute = profile.map(|profile| {
        format!(
            "{} · {} SMs",
            text::count(profile.compute_slices.into(), "slice"),
            profile.sms
        )
    });
    let holds = Memo::new(move |_| {
        let all = live
            .reading(&uuid.read_value(), |gpu| Some(gpu.all_holds()))
            .unwrap_or_default();
        all.into_iter()
            .filter(|at| {
                at.place
                    .as_ref()
                    .is_none_or(|held| *held == *place.read_value())
            })
            .collect()
    });
    let leaving = Signal::derive(move || {
        editor.objection_to(&Edit::remove(&gpu.read(), &place.read_value()))
    });
    view! {
        <h2 class="caption">{heading}</h2>
        <p class="font-mono text-lg font-semibold">{name}</p>
        <p class="toned mt-1 mb-2.5" data-tone=move || state.get().map_or("new", State::label)>
            {standing}
        </p>
        {uuid_rows}
        <dl>
            <Figure name="Memory" value=Signal::derive(move || memory.get().or(size.clone())) />
            <Figure name="Compute" value=compute />
            <Show when=move || exists.get()>
                <Figure
                    name="SM activity"
                    value=figure(|live| {
                        live.utilisation_percent.map(|percent| format!("{percent} %"))
                    })
                />
            </Show>
            <Figure name="Profile id" value=profile_id />
            <Show when=move || exists.get()>
                <Figure
                    name="GPU instance (GI) id"
                    value=figure(|live| Some(live.id.to_string()))
                />
                <Figure name="Compute instance (CI) id" value=compute_ids />
            </Show>
        </dl>
        <div class="mt-2 flex flex-wrap gap-2">
            <Button
                class="small"
                objection=leaving
                on_press=move || {
                    hand.pick_up_by_key(hand.instance(&gpu.get_untracked(), &place.get_value()))
                }
            >
                "Move"
            </Button>
            <Button
                class="small"
                objection=leaving
                on_press=move || editor.remove(&gpu.get_untracked(), &place.get_value())
            >
                "Remove"
            </Button>
            <Show when=move || state.get().is_some_and(State::is_held)>
                <WhenIdle
                    class="small"
                    words="Remove when idle…"
                    edit=Signal::derive(move || Some(
                        Edit::remove(&gpu.read(), &place.read_value()),
                    ))
                />
            </Show>
        </div>
        <Splits gpu place />
        <Show when=move || exists.get()>
            <Holds holds />
            <Pin gpu place />
            <Using gpu place />
            <Chart uuid=uuid.get_value() place=Some(place.get_value()) />
            <Origin uuid place />
        </Show>
    }
}

#[component]
fn Splits(gpu: Memo<Gpu>, place: StoredValue<Place>) -> impl IntoView {
    let editor = page().editor;
    let drafted = Memo::new(move |_| {
        editor
            .replay
            .read()
            .layout_of(&gpu.read())
            .get(&place.read_value())
            .map(|instance| instance.split())
    });
    let splits = Memo::new(move |_| planner::full_splits(&gpu.read(), &place.read_value()));
    let option = move |(position, split): (usize, Vec<u8>)| {
        let label = if position == 0 && split.len() == 1 {
            "Whole".to_owned()
        } else {
            text::split(&split)
        };
        let split = StoredValue::new(split);
        let edit = move || Edit::split(&gpu.read(), &place.read_value(), split.get_value());
        let is_chosen = move || drafted.read().as_ref() == Some(&split.read_value());
        view! {
            <Button
                class="small font-mono"
                attr:aria-pressed=move || is_chosen().to_string()
                objection=Signal::derive(move || editor.objection_to(&edit()))
                on_press=move || {
                    if !untrack(is_chosen) {
                        editor.edit(untrack(edit));
                    }
                }
            >
                {label}
            </Button>
        }
    };
    view! {
        <Show when=move || splits.read().iter().any(|split| Some(split) != drafted.read().as_ref())>
            <h3 class="caption">"Compute instances"</h3>
            <div class="flex flex-wrap gap-1.5" role="group" aria-label="Split">
                {move || splits.get().into_iter().enumerate().map(option).collect_view()}
            </div>
            <p class="mt-1.5 text-[11px] text-dim">
                "Compute instances have SMs of their own, and share the instance's memory."
            </p>
        </Show>
    }
}
