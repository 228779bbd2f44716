//! The lines that hand an instance to a shell, a container or a scheduler.

use leptos::prelude::*;
use migdeck_shared::{Gpu, Place, consumers, names};

use crate::components::{Choice, Copyable};
use crate::state::page;

#[component]
pub fn Using(gpu: Memo<Gpu>, place: StoredValue<Place>) -> impl IntoView {
    let (live, chosen) = (page().live, RwSignal::new(String::new()));
    // Each compute instance's UUID and name.
    let devices: Memo<Vec<(String, String)>> = Memo::new(move |_| {
        let (gpu, place) = (gpu.read(), place.read_value());
        let compute = gpu
            .instance(&place)
            .into_iter()
            .flat_map(|live| &live.compute);
        compute
            .filter_map(|part| {
                Some((
                    part.uuid.clone()?,
                    names::of_compute(&place.profile, part.geometry.slices),
                ))
            })
            .collect()
    });
    let lines = Memo::new(move |_| {
        let devices = devices.read();
        let (uuid, name) = devices
            .iter()
            .find(|(uuid, _)| *uuid == *chosen.read())
            .or(devices.first())?;
        let mut lines = Vec::from(consumers::lines(uuid, name));
        lines.push((
            "This node in slurm.conf",
            consumers::gres(&[], &live.gpus.read()),
        ));
        Some(lines)
    });
    let options = Signal::derive(move || {
        devices
            .get()
            .into_iter()
            .map(|(uuid, name)| (uuid.clone(), format!("{name} · {uuid:.12}")))
            .collect()
    });
    let line = |(consumer, text): (&'static str, String)| {
        view! {
            <div>
                <p class="mb-0.5 text-[11px] text-dim">{consumer}</p>
                <Copyable text />
            </div>
        }
    };
    view! {
        <details class="group" class:hidden=move || lines.read().is_none()>
            <summary class="caption list-none hover:text-ink">
                <span class="mr-1.5 inline-block group-open:rotate-90" aria-hidden="true">
                    "›"
                </span>
                "Lines to use it"
            </summary>
            <div class="grid grid-cols-1 gap-1.5">
                <Show when=move || devices.read().get(1).is_some()>
                    <Choice
                        label="Compute instance"
                        options
                        value=chosen
                        on_choose=move |uuid| chosen.set(uuid)
                    />
                </Show>
                {move || lines.get().map(|lines| lines.into_iter().map(line).collect_view())}
            </div>
        </details>
    }
}
