//! Which GPUs are on-demand, the seats of shared devices, and what each way isolates.

use leptos::prelude::*;
use migdeck_shared::api::{CapacityChange, GpuSelector};
use migdeck_shared::capacity::{Lease, Share, SharingMode};
use migdeck_shared::{Gpu, GpuId, text};

use super::Desk;
use crate::components::{Button, Choice, Field, Section, api_word};
use crate::state::page;

#[component]
pub fn Sharing(desk: Desk) -> impl IntoView {
    let live = page().live;
    let ids = Memo::new(move |_| Vec::from_iter(live.gpus.read().iter().map(|gpu| gpu.id.clone())));
    view! {
        <Section
            title="GPUs"
            about="Requests reshape on-demand GPUs, and no others. Sharing changes no setting of a card."
        >
            <For each=move || ids.get() key=GpuId::clone let:id>
                <Row desk id />
            </For>
            <Show when=move || live.role().may_manage_capacity().is_ok()>
                <Opening desk />
            </Show>
        </Section>
    }
}

#[component]
fn Row(desk: Desk, id: GpuId) -> impl IntoView {
    let (live, uuid) = (page().live, StoredValue::new(id.uuid.clone()));
    let is_on = Memo::new(move |_| {
        live.gpu(&uuid.read_value())
            .is_some_and(|gpu| gpu.on_demand)
    });
    let shares = Memo::new(move |_| {
        desk.ledger.with(|ledger| {
            let leases = |share: &Share| {
                ledger
                    .leases
                    .iter()
                    .filter(|lease| lease.grant.is_on(&share.gpu, share.place.as_ref()))
                    .cloned()
                    .collect()
            };
            ledger
                .shares
                .iter()
                .filter(|share| share.gpu == *uuid.read_value())
                .map(|share| (share.clone(), leases(share)))
                .collect::<Vec<(Share, Vec<Lease>)>>()
        })
    });
    let forbidden = Signal::derive(move || live.role().may_manage_capacity().err().map(Into::into));
    let switch = move || {
        desk.change(CapacityChange::SetOnDemand {
            gpu: GpuSelector::Uuid(uuid.read_value().to_string()),
            on: !is_on.get_untracked(),
        })
    };
    let seats = move |(share, leases): (Share, Vec<Lease>)| {
        let board = untrack(|| live.gpu(&share.gpu)).and_then(|gpu| gpu.board);
        let name = share
            .place
            .as_ref()
            .map_or("The whole GPU".into(), |place| {
                text::place(board.as_ref(), place)
            });
        let ending = CapacityChange::Share {
            gpu: GpuSelector::Uuid(share.gpu.to_string()),
            start: share.place.as_ref().map(|place| place.start),
            way: SharingMode::Instance,
            seats: 0,
        };
        view! {
            <div class="grid grid-cols-1 gap-2 rounded-[9px] bg-well p-2.5">
                <div class="flex items-center gap-3">
                    <p class="grow">
                        {format!(
                            "{name}, by {}: {} of {} taken",
                            share.way.label(),
                            leases.len(),
                            text::count(share.seats.into(), "seat"),
                        )}
                    </p>
                    <Button
                        class="small shrink-0"
                        objection=forbidden
                        on_press=move || desk.change(ending.clone())
                    >
                        "End the sharing"
                    </Button>
                </div>
                <ul
                    class="grid grid-cols-[repeat(auto-fit,minmax(7.5rem,1fr))] gap-1.5"
                    aria-label="Seats"
                >
                    {(0..share.seats).map(|n| seat(leases.get(usize::from(n)))).collect_view()}
                </ul>
                {match share.device_plugin_config() {
                    Ok(config) => {
                        view! {
                            <details>
                                <summary class="text-dim">
                                    "The same for the Kubernetes device plugin"
                                </summary>
                                <pre class="card mt-1.5 p-2.5 text-[11px] select-all">{config}</pre>
                            </details>
                        }
                            .into_any()
                    }
                    Err(why) => view! { <p class="text-dim">{why}</p> }.into_any(),
                }}
            </div>
        }
    };
    let label = id.to_string();
    view! {
        <div
            class="grid grid-cols-1 gap-2 border-t border-line pt-2.5"
            role="group"
            aria-label=label
        >
            <div class="flex items-center gap-3">
                <p class="grow">
                    <b class="mr-2">{id.to_string()}</b>
                    <span class="text-dim">{id.model().to_owned()}</span>
                </p>
                <Button
                    class="small shrink-0"
                    objection=forbidden
                    attr:aria-pressed=move || is_on.get().to_string()
                    on_press=switch
                >
                    <span aria-hidden="true">
                        {move || if is_on.get() { "✓ " } else { "○ " }}
                    </span>
                    "On-demand"
                </Button>
            </div>
            {move || shares.get().into_iter().map(seats).collect_view()}
        </div>
    }
}

fn seat(lease: Option<&Lease>) -> AnyView {
    let Some(Lease { owner, grant, .. }) = lease else {
        return view! { <li class="slot row-start-auto min-h-12">"free"</li> }.into_any();
    };
    let sms = grant
        .sm_percent
        .map(|percent| format!(" · {percent}% of the SMs"))
        .unwrap_or_default();
    view! {
        <li class="tile row-start-auto px-2" data-tone="reserved">
            <b class="truncate">"◆ "{text::plain(&owner.name)}</b>
            <span class="toned state">{text::memory(grant.memory_mib)}{sms}</span>
        </li>
    }
    .into_any()
}

/// Opens a device to seats, or changes their number.
#[component]
fn Opening(desk: Desk) -> impl IntoView {
    let live = page().live;
    let devices = Memo::new(move |_| {
        live.gpus
            .read()
            .iter()
            .flat_map(shareable)
            .collect::<Vec<_>>()
    });
    let [device, way, seats] = ["", "mps", "4"].map(|first| RwSignal::new(first.to_owned()));
    let chosen = Signal::derive(move || {
        devices.with(|all| {
            all.iter()
                .find(|(value, _)| *value == device.get())
                .or(all.first())
                .map(|(value, _)| value.clone())
                .unwrap_or_default()
        })
    });
    let share = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let chosen = chosen.get_untracked();
        let (uuid, start) = chosen.split_once(' ').unwrap_or((&chosen, ""));
        let way = if way.get_untracked() == "mps" {
            SharingMode::Mps
        } else {
            SharingMode::TimeSlicing
        };
        desk.change(CapacityChange::Share {
            gpu: GpuSelector::Uuid(uuid.into()),
            start: start.parse().ok(),
            way,
            seats: seats.get_untracked().parse().unwrap_or(0),
        });
    };
    view! {
        <p class="text-dim" class:hidden=move || !devices.read().is_empty()>
            "To share something, make an instance, or mark a GPU with MIG off as on-demand."
        </p>
        <form
            class="grid items-end gap-2.5 border-t border-line pt-2.5 sm:grid-cols-[3fr_2fr_1fr_auto]"
            class:hidden=move || devices.read().is_empty()
            on:submit=share
        >
            <Choice
                label="Share"
                options=devices
                value=chosen
                on_choose=move |chosen| device.set(chosen)
            />
            <Choice
                label="By"
                options=[SharingMode::Mps, SharingMode::TimeSlicing]
                    .map(|way| (api_word(way), way.label().to_owned()))
                    .to_vec()
                value=way
                on_choose=move |chosen| way.set(chosen)
            />
            <Field label="Seats" kind="number" value=seats />
            <button class="button">"Open the seats"</button>
        </form>
    }
}

/// A value is the GPU's UUID, and an instance's start after a space.
fn shareable(gpu: &Gpu) -> Vec<(String, String)> {
    let whole = gpu
        .device(None)
        .filter(|_| gpu.on_demand)
        .map(|uuid| (uuid.to_owned(), format!("{}, whole", gpu.id)));
    let places = gpu
        .instances
        .iter()
        .map(|live| &live.place)
        .filter(|place| gpu.device(Some(place)).is_some());
    whole
        .into_iter()
        .chain(places.map(|place| {
            (
                format!("{} {}", gpu.id.uuid, place.start),
                format!("{}, {}", gpu.id, text::place(gpu.board.as_ref(), place)),
            )
        }))
        .collect()
}

#[component]
pub fn Isolation() -> impl IntoView {
    let column = |way: SharingMode| {
        let lines = ["Memory", "Speed", "Faults"]
            .into_iter()
            .zip(way.isolation());
        view! {
            <div>
                <h3 class="mb-1 font-semibold">{text::capitalised(way.label())}</h3>
                <dl class="grid grid-cols-[4rem_1fr] gap-y-1">
                    {lines
                        .map(|(what, how)| {
                            view! {
                                <dt class="text-dim">{what}</dt>
                                <dd>{how}</dd>
                            }
                        })
                        .collect_view()}
                </dl>
            </div>
        }
    };
    view! {
        <Section title="What each way isolates" about="Probes show what it costs on your own GPUs.">
            <div class="grid gap-4 md:grid-cols-3">{SharingMode::ALL.map(column)}</div>
        </Section>
    }
}
