//! The common structure of pages: their frame, sections, sub-tabs and table heads.

use leptos::prelude::*;

use super::LastError;
use crate::navigation::Tab;
use crate::state::{ids, use_app};

/// A page with a title, one column of content, and the last error at the bottom.
#[component]
pub fn PageFrame(
    #[prop(into)] title: Signal<&'static str>,
    #[prop(into)] description: Signal<String>,
    /// Buttons and fields on the title's line. A page that has them is as wide as the window.
    #[prop(optional, into)]
    controls: Option<ViewFn>,
    children: Children,
) -> impl IntoView {
    let editor = use_app().editor;
    // An error belongs to the page on which it happened.
    editor.clear_error();
    on_cleanup(move || editor.clear_error());
    let size = match controls {
        Some(_) => "gap-2.5 py-3",
        None => "max-w-5xl gap-3 py-5",
    };
    let controls = controls.map(|controls| {
        view! {
            <div class="flex flex-wrap items-center gap-1.5 self-center max-lg:mt-2 max-lg:w-full lg:ml-auto">
                {controls.run()}
            </div>
        }
    });
    view! {
        <main
            id=ids::MAIN
            class=format!("mx-auto grid w-full grow grid-cols-1 content-start px-2 sm:px-5 {size}")
        >
            <div class="flex flex-wrap items-baseline gap-x-4">
                <h1 class="text-lg font-semibold">{title}</h1>
                <p class="text-dim">{description}</p>
                {controls}
            </div>
            {children()}
            <div role="alert" class="sticky bottom-2 z-30">
                <LastError />
            </div>
        </main>
    }
}

#[component]
pub fn Section(
    title: &'static str,
    #[prop(optional)] description: &'static str,
    children: Children,
) -> impl IntoView {
    view! {
        <section class="card grid grid-cols-1 gap-2.5 p-3" aria-label=title>
            <div class="flex flex-wrap items-baseline gap-x-3">
                <h2 class="text-sm font-semibold">{title}</h2>
                <p class="text-dim">{description}</p>
            </div>
            {children()}
        </section>
    }
}

/// Links to the views within one tab, which the `view` query parameter chooses.
#[component]
pub fn SubTabs(
    tab: Tab,
    /// Each view's value of the parameter, and its label.
    views: &'static [(&'static str, &'static str)],
    current: Memo<String>,
) -> impl IntoView {
    let link = move |&(value, label): &(&'static str, &'static str)| {
        view! {
            <a
                class="button small aria-[current=true]:border-busy aria-[current=true]:bg-busy-fill"
                href=tab.href_with(&[("view", value)])
                aria-current=move || (*current.read() == value).to_string()
            >
                {label}
            </a>
        }
    };
    view! { <div class="flex flex-wrap gap-2">{views.iter().map(link).collect_view()}</div> }
}

/// A table column's heading, and the screens on which the column is shown.
#[derive(Clone, Copy)]
pub enum Column {
    Always(&'static str),
    WideOnly(&'static str),
}

/// The head of a table whose last column, after these, holds each row's buttons.
#[component]
pub fn TableHead(#[prop(into)] columns: Vec<Column>) -> impl IntoView {
    let headings = columns.into_iter().map(|column| {
        let (Column::Always(name) | Column::WideOnly(name)) = column;
        let is_wide_only = matches!(column, Column::WideOnly(_));
        view! { <th class=("max-sm:hidden", is_wide_only)>{name}</th> }
    });
    let actions_heading = view! {
        <th>
            <span class="sr-only">"Actions"</span>
        </th>
    };
    view! {
        <thead>
            <tr>{headings.collect_view()}{actions_heading}</tr>
        </thead>
    }
}
