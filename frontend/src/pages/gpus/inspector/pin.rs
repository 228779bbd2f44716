//! The form that pins an instance with a note, or removes its pin.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::api::{Action, GpuSelector};
use migdeck_shared::{Gpu, Hold, Owner, Place};

use crate::components::{ActionButton, Submission};
use crate::state::use_app;

#[component]
pub fn PinForm(gpu: Memo<Gpu>, place: StoredValue<Place>) -> impl IntoView {
    let editor = use_app().editor;
    let is_pinned = Memo::new(move |_| {
        gpu.read()
            .instance(&place.read_value())
            .is_some_and(|instance| instance.holds.iter().any(is_pin))
    });
    let note = RwSignal::new(String::new());
    let start = place.read_value().start;
    let action = move || {
        let gpu = GpuSelector::Uuid(gpu.read().id.uuid.to_string());
        if is_pinned.get() {
            Action::Unpin { gpu, start }
        } else {
            Action::Pin {
                gpu,
                start,
                note: note.get(),
            }
        }
    };
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        submission.start(editor.send_action(untrack(action)));
    };
    view! {
        <form class="mt-2 flex gap-2" on:submit=submit>
            <Show when=move || !is_pinned.get()>
                <input
                    class="field py-1 text-xs"
                    aria-label="Note for a pin"
                    placeholder="Why is it pinned?"
                    autocomplete="off"
                    bind:value=note
                />
            </Show>
            <ActionButton action submission>
                {move || if is_pinned.get() { "Unpin" } else { "Pin" }}
            </ActionButton>
        </form>
    }
}

fn is_pin(hold: &Hold) -> bool {
    matches!(
        hold,
        Hold::Reservation {
            owner: Owner::Pin { .. }
        }
    )
}
