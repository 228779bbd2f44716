//! The inspector's details of one instance.

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::{Gpu, LiveInstance, Place, State, text};

use super::chart::UsageChart;
use super::figure::Figure;
use super::holds::Holds;
use super::origin::Origin;
use super::pin::PinForm;
use super::splits::Splits;
use super::usage::UsageLines;
use crate::components::{Button, Copyable, EditorsOnly, WhenIdleButton, state_label};
use crate::state::{AppState, use_app};

#[component]
pub fn InstanceDetails(gpu: Memo<Gpu>, place: Place) -> impl IntoView {
    let Gpu { id, board, .. } = gpu.get_untracked();
    let heading = format!("{id} · {}", text::slices(board.as_ref(), &place));
    let profile = place.profile.clone();
    let uuid = StoredValue::new(id.uuid);
    let place = StoredValue::new(place);
    // `None` if the instance exists only in the draft.
    let instance = Memo::new(move |_| gpu.read().instance(&place.read_value()).cloned());
    let state = Memo::new(move |_| instance.read().as_ref().map(LiveInstance::state));
    view! {
        <h2 class="caption">{heading}</h2>
        <p class="font-mono text-lg font-semibold">{profile}</p>
        <p class="toned mt-1 mb-2.5" data-tone=move || state.get().map_or("new", State::label)>
            {move || describe_state(state.get())}
        </p>
        <DeviceUuids instance />
        <InstanceFigures gpu place instance />
        <EditorsOnly>
            <EditButtons gpu place state />
            <Splits gpu place />
        </EditorsOnly>
        <Show when=move || state.read().is_some()>
            <Holds gpu place=Some(place.get_value()) />
            <EditorsOnly>
                <PinForm gpu place />
            </EditorsOnly>
            <UsageLines instance />
            <UsageChart uuid=uuid.get_value() place=Some(place.get_value()) />
            <Origin uuid place />
        </Show>
    }
}

fn describe_state(state: Option<State>) -> String {
    match state {
        None => "+ In the draft: not created yet".to_owned(),
        Some(State::Idle) => format!("{}: may be changed", state_label(State::Idle)),
        Some(state) => format!("{}: protected from changes", state_label(state)),
    }
}

#[derive(Clone, PartialEq)]
struct DeviceUuid {
    uuid: String,
    /// The compute instance's size, if there are several to tell apart.
    slices: Option<u8>,
}

/// The UUID of each compute instance.
#[component]
fn DeviceUuids(instance: Memo<Option<LiveInstance>>) -> impl IntoView {
    let devices = Memo::new(move |_| {
        instance
            .read()
            .as_ref()
            .map(device_uuids)
            .unwrap_or_default()
    });
    let row = |device: DeviceUuid| {
        let size = device
            .slices
            .map(|slices| view! { <b class="font-mono">{format!("{slices}c")}</b> });
        let uuid = view! {
            <div class="grow">
                <Copyable text=device.uuid />
            </div>
        };
        view! { <div class="mb-1.5 flex items-center gap-2">{size}{uuid}</div> }
    };
    move || devices.get().into_iter().map(row).collect_view()
}

fn device_uuids(instance: &LiveInstance) -> Vec<DeviceUuid> {
    let is_split = instance.compute.len() > 1;
    instance
        .compute
        .iter()
        .filter_map(|compute| {
            Some(DeviceUuid {
                uuid: compute.uuid.clone()?,
                slices: is_split.then_some(compute.geometry.slices),
            })
        })
        .collect()
}

#[component]
fn InstanceFigures(
    gpu: Memo<Gpu>,
    place: StoredValue<Place>,
    instance: Memo<Option<LiveInstance>>,
) -> impl IntoView {
    let live = use_app().live;
    let board = gpu.read_untracked().board.clone();
    let profile = board
        .as_ref()
        .and_then(|board| board.profile(&place.read_value().profile));
    let profile_id = profile.map(|profile| profile.id.to_string());
    let profile_memory_mib = profile.map(|profile| profile.memory_mib);
    let compute = profile.map(|profile| {
        let slices = text::count(profile.compute_slices.into(), "slice");
        format!("{slices} · {} SMs", profile.sms)
    });

    let reading = move || {
        live.with_telemetry(&gpu.read().id.uuid, |gpu| {
            gpu.instance(&place.read_value()).cloned()
        })
    };
    let memory = move || match reading().and_then(|instance| instance.memory) {
        Some(memory) => Some(text::memory_use(memory)),
        None => profile_memory_mib.map(|mib| format!("{} GiB", text::gib(mib))),
    };
    let sm_activity = move || Some(format!("{} %", reading()?.utilisation_percent?));
    let exists = move || instance.read().is_some();
    view! {
        <dl>
            <Figure name="Memory" value=memory />
            <Figure name="Compute" value=compute />
            <Show when=exists>
                <Figure name="SM activity" value=sm_activity />
            </Show>
            <Figure name="Profile id" value=profile_id />
            <Show when=exists>
                <Figure
                    name="GPU instance (GI) id"
                    value=move || instance.get().map(|instance| instance.id.to_string())
                />
                <Figure
                    name="Compute instance (CI) id"
                    value=move || instance.read().as_ref().map(compute_instance_ids)
                />
            </Show>
        </dl>
    }
}

fn compute_instance_ids(instance: &LiveInstance) -> String {
    let ids: Vec<String> = instance
        .compute
        .iter()
        .map(|compute| compute.id.to_string())
        .collect();
    if ids.is_empty() {
        "none".into()
    } else {
        ids.join(", ")
    }
}

#[component]
fn EditButtons(
    gpu: Memo<Gpu>,
    place: StoredValue<Place>,
    state: Memo<Option<State>>,
) -> impl IntoView {
    let AppState { editor, drag, .. } = use_app();
    let removal = move || Edit::remove(&gpu.read(), &place.read_value());
    // A move removes the instance from its place too.
    let disabled_reason = move || editor.refusal_of(&removal());
    let pick_up =
        move || drag.pick_up_by_key(drag.item_at(&gpu.get_untracked(), &place.get_value()));
    let remove = move || editor.remove_instance(&gpu.get_untracked(), &place.get_value());
    view! {
        <div class="mt-2 flex flex-wrap gap-2">
            <Button class="small" disabled_reason on_press=pick_up>
                "Move"
            </Button>
            <Button class="small" disabled_reason on_press=remove>
                "Destroy"
            </Button>
            <Show when=move || state.get().is_some_and(State::is_held)>
                <WhenIdleButton
                    class="small"
                    label="Destroy when idle…"
                    edit=move || Some(removal())
                />
            </Show>
        </div>
    }
}
