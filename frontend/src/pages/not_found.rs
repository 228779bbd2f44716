//! The page for an address that is not one of the tabs.

use leptos::prelude::*;

use crate::components::PageFrame;
use crate::navigation::Tab;

#[component]
pub fn NotFoundPage() -> impl IntoView {
    view! {
        <PageFrame title="Page not found" description="There is no page at this address.">
            <p>
                "Check the address for typing mistakes, or " <a class="link" href=Tab::Home.href()>
                    "go to the start page"
                </a> "."
            </p>
        </PageFrame>
    }
}
