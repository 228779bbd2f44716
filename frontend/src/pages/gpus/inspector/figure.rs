//! One line in the inspector's list of figures.

use leptos::prelude::*;

/// A figure that the driver does not report is shown as unavailable, never as zero.
#[component]
pub fn Figure(name: &'static str, #[prop(into)] value: Signal<Option<String>>) -> impl IntoView {
    let value = Memo::new(move |_| value.get());
    view! {
        <div class="flex justify-between gap-3 py-1">
            <dt class="text-dim">{name}</dt>
            <dd class="text-right tabular-nums" class:text-dim=move || value.read().is_none()>
                {move || value.get().unwrap_or_else(|| "unavailable".into())}
            </dd>
        </div>
    }
}
