//! Hints. They stand below the GPUs, so that one that comes or goes moves no grid under the pointer.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::GpuId;
use migdeck_shared::hints::{self, Hint};
use migdeck_shared::history::History;

use crate::components::review::WhenIdle;
use crate::components::{Button, Section};
use crate::state::{Page, ids, page};
use crate::{api, browser};

const POLL_MS: u64 = 60_000;

/// Those of the GPUs that the draft leaves alone.
pub fn current() -> Memo<Vec<(GpuId, Hint)>> {
    let (Page { live, editor, .. }, history) = (page(), RwSignal::new(History::default()));
    let minute = Memo::new(move |_| live.snapshot.read().now_ms / POLL_MS);
    Effect::new(move || {
        minute.get();
        spawn_local(
            async move { _ = api::history(None).await.map(|found| history.try_set(found)) },
        );
    });
    let all = Memo::new(move |_| {
        Vec::from_iter(live.gpus.read().iter().flat_map(|gpu| {
            hints::hints(gpu, &history.read())
                .into_iter()
                .map(|hint| (gpu.id.clone(), hint))
        }))
    });
    Memo::new(move |_| {
        all.get()
            .into_iter()
            .filter(|(gpu, _)| editor.replay.read().plan_of(&gpu.uuid).is_none())
            .collect()
    })
}

#[component]
pub fn Hints(hints: Memo<Vec<(GpuId, Hint)>>) -> impl IntoView {
    let editor = page().editor;
    let row = move |(
        gpu,
        Hint {
            text,
            edit,
            is_held,
        },
    ): (GpuId, Hint)| {
        let (name, label) = (gpu.to_string(), edit.label.clone());
        let button = match is_held {
            true => {
                view! { <WhenIdle class="small shrink-0" words="When idle…" edit=Some(edit) /> }
                    .into_any()
            }
            false => view! {
                <Button
                    class="small shrink-0"
                    attr:title=label
                    on_press=move || {
                        if editor.edit(edit.clone()) {
                            browser::focus_soon(ids::gpu(&gpu.uuid))
                        }
                    }
                >
                    "Draft it"
                </Button>
            }
            .into_any(),
        };
        view! {
            <li class="flex items-center gap-3 border-t border-line pt-2">
                <p class="grow">
                    <b class="mr-1.5">{name}</b>
                    " "
                    {text}
                </p>
                {button}
            </li>
        }
    };
    view! {
        <Show when=move || !hints.read().is_empty()>
            <Section
                title="Hints"
                about="Nothing changes until you apply a plan."
                attr:id=ids::HINTS
                attr:tabindex="-1"
            >
                <ul class="grid grid-cols-1 gap-2">
                    {move || hints.get().into_iter().map(row).collect_view()}
                </ul>
            </Section>
        </Show>
    }
}
