//! The frame of every page but the GPUs'.

use super::{Button, Notice};
use crate::state::{ids, page};
use leptos::prelude::*;

#[component]
pub fn Sheet(
    title: &'static str,
    #[prop(into)] about: String,
    children: Children,
) -> impl IntoView {
    let editor = page().editor;
    editor.objection.set(None);
    on_cleanup(move || editor.objection.set(None));
    view! {
        <main
            id=ids::MAIN
            class="mx-auto grid w-full max-w-5xl grow grid-cols-1 content-start gap-3 px-2 py-5 sm:px-5"
        >
            <div class="flex flex-wrap items-baseline gap-x-4">
                <h1 class="text-lg font-semibold">{title}</h1>
                <p class="text-dim">{about}</p>
            </div>
            {children()}
            <div role="alert" class="sticky bottom-2 z-30">
                <LastObjection />
            </div>
        </main>
    }
}

/// Why the last thing that the user tried did not work.
#[component]
pub fn LastObjection() -> impl IntoView {
    let editor = page().editor;
    move || {
        editor.objection.get().map(|about| {
            view! {
                <Notice about tone="gone">
                    <Button class="small" on_press=move || editor.objection.set(None)>
                        "Dismiss"
                    </Button>
                </Notice>
            }
        })
    }
}

#[component]
pub fn Section(title: &'static str, about: &'static str, children: Children) -> impl IntoView {
    view! {
        <section class="card grid grid-cols-1 gap-2.5 p-3" aria-label=title>
            <div class="flex flex-wrap items-baseline gap-x-3">
                <h2 class="text-sm font-semibold">{title}</h2>
                <p class="text-dim">{about}</p>
            </div>
            {children()}
        </section>
    }
}

/// A column whose heading begins with `?` is left out on a phone.
pub fn headings<const N: usize>(names: [&'static str; N]) -> impl IntoView {
    let heading = |name: &'static str| view! { <th class=("max-sm:hidden", name.starts_with('?'))>{name.trim_start_matches('?')}</th> };
    view! {
        <thead>
            <tr>
                {names.map(heading)}<th>
                    <span class="sr-only">"Actions"</span>
                </th>
            </tr>
        </thead>
    }
}
