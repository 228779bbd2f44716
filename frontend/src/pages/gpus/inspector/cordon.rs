//! The form that cordons a GPU, or lifts its cordon.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::Gpu;
use migdeck_shared::api::{Action, GpuSelector};

use crate::components::{ActionButton, Submission};
use crate::state::use_app;

#[component]
pub fn CordonForm(gpu: Memo<Gpu>) -> impl IntoView {
    let editor = use_app().editor;
    let is_cordoned = Memo::new(move |_| gpu.read().cordon.is_some());
    let reason = RwSignal::new(String::new());
    let action = move || {
        let gpu = GpuSelector::Uuid(gpu.read().id.uuid.to_string());
        if is_cordoned.get() {
            Action::Uncordon { gpu }
        } else {
            Action::Cordon {
                gpu,
                reason: reason.get(),
            }
        }
    };
    // The next cordon must not inherit this one's reason.
    Effect::new(move || {
        if is_cordoned.get() {
            reason.set(String::new());
        }
    });
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        submission.start(editor.send_action(untrack(action)));
    };
    view! {
        <h3 class="caption">"Cordon"</h3>
        <p class="text-[11px] text-dim">
            "A cordoned GPU keeps its work, but gets no new leases and no automatic changes."
        </p>
        <form class="mt-2 flex gap-2" on:submit=submit>
            <Show when=move || !is_cordoned.get()>
                <input
                    class="field py-1 text-xs"
                    aria-label="Reason for a cordon"
                    placeholder="Reason"
                    autocomplete="off"
                    bind:value=reason
                />
            </Show>
            <ActionButton action submission>
                {move || if is_cordoned.get() { "Uncordon" } else { "Cordon" }}
            </ActionButton>
        </form>
    }
}
