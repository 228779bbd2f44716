//! A whole GPU in the inspector.

use leptos::prelude::*;
use migdeck_shared::api::{Action, GpuSelector};
use migdeck_shared::draft::Edit;
use migdeck_shared::{Gpu, Mode, Telemetry, text};

use super::Figure;
use super::cordon::CordonForm;
use super::holds::Holds;
use crate::components::{ActionButton, Button, Copyable};
use crate::navigation::Tab;
use crate::state::{Page, page};

#[component]
pub fn GpuDetails(gpu: Memo<Gpu>) -> impl IntoView {
    let Page { live, editor, .. } = page();
    let id = gpu.read_untracked().id.clone();
    let uuid = StoredValue::new(id.uuid.clone());
    let figure = move |read: fn(Telemetry) -> Option<String>| {
        Signal::derive(move || live.reading(&uuid.read_value(), |gpu| read(gpu.telemetry)))
    };
    let holds = Memo::new(move |_| {
        live.reading(&uuid.read_value(), |gpu| Some(gpu.all_holds()))
            .unwrap_or_default()
    });

    let restores = Memo::new(move |_| gpu.read().restores);
    let switch = Signal::derive(move || Action::SetRestore {
        gpu: GpuSelector::Uuid(uuid.read_value().to_string()),
        on: !restores.get(),
    });

    // The mode to offer: back to the current one if another is pending or drafted, and otherwise the other one.
    let offer = Memo::new(move |_| {
        let (now, drafted) = (
            gpu.read().mig?,
            editor
                .replay
                .read()
                .plan_of(&uuid.read_value())
                .and_then(|plan| plan.after.mig),
        );
        Some(match (drafted.unwrap_or(now).pending, now.current) {
            (pending, current) if pending != current => (current, format!("Keep MIG {current}")),
            (_, Mode::On) => (Mode::Off, "Turn MIG off".to_owned()),
            (_, Mode::Off) => (Mode::On, "Turn MIG on".to_owned()),
        })
    });
    let edit = move || {
        gpu.with(|gpu| {
            Some(Edit::set_mode(
                gpu,
                &editor.replay.read().layout_of(gpu),
                offer.get()?.0,
            ))
        })
    };
    let objection = Signal::derive(move || {
        live.role()
            .may_change_mode()
            .err()
            .map(Into::into)
            .or_else(|| editor.objection_to(&edit()?))
    });
    view! {
        <h2 class="caption">{id.to_string()}</h2>
        <p class="mb-2.5 text-lg font-semibold">{id.model().to_owned()}</p>
        <Copyable text=id.uuid.to_string() />
        <dl class="mt-2">
            <Figure name="PCI bus id" value=Signal::derive(move || gpu.read().pci_bus_id.clone()) />
            <Figure
                name="Mode"
                value=Signal::derive(move || Some(
                    gpu.read().mig.map_or("no MIG".into(), |mig| mig.to_string()),
                ))
            />
            <Figure
                name="Memory"
                value=figure(|telemetry| telemetry.memory.map(text::memory_use))
            />
            <Figure
                name="Utilisation"
                value=figure(|telemetry| {
                    telemetry.utilisation_percent.map(|percent| format!("{percent} %"))
                })
            />
            <Figure
                name="Temperature"
                value=figure(|telemetry| {
                    telemetry.temperature_c.map(|degrees| format!("{degrees} °C"))
                })
            />
            <Figure
                name="Power"
                value=figure(|telemetry| telemetry.power_w.map(|watts| format!("{watts} W")))
            />
            <Figure
                name="After a reboot"
                value=Signal::derive(move || after_reboot(&gpu.read()).map(str::to_owned))
            />
        </dl>
        <Show when=move || offer.read().is_some()>
            <div class="mt-2 flex flex-wrap gap-2">
                <Button
                    class="small"
                    objection
                    on_press=move || _ = untrack(edit).map(|edit| editor.edit(edit))
                >
                    {move || offer.get().map(|(_, words)| words)}
                </Button>
                <ActionButton action=switch>
                    {move || {
                        if restores.get() {
                            "Stop restoring it"
                        } else {
                            "Restore it after a reboot"
                        }
                    }}
                </ActionButton>
            </div>
        </Show>
        <CordonForm gpu />
        <Holds holds />
        <super::chart::Chart uuid=id.uuid.clone() place=None />
        <h3 class="caption">"History"</h3>
        <a class="link" href=Tab::Audit.href_with(&[("gpu", &id.uuid.to_string())])>
            {format!("The audit log of {id}")}
        </a>
        <span class="text-dim">" · "</span>
        <a class="link" href=Tab::Timeline.href_with(&[("gpu", &id.uuid.to_string())])>
            "Its time line"
        </a>
    }
}

fn after_reboot(gpu: &Gpu) -> Option<&'static str> {
    gpu.mig?;
    Some(if !gpu.restores {
        "left empty"
    } else if gpu.read_only {
        "not restored: read-only"
    } else if gpu.cordon.is_some() {
        "restored once uncordoned"
    } else {
        "restored"
    })
}
