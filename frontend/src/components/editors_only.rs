//! Hides editing tools from users who may not use them.

use leptos::prelude::*;

use crate::state::use_app;

/// Shows its children to operators and admins only.
#[component]
pub fn EditorsOnly(children: ChildrenFn) -> impl IntoView {
    let live = use_app().live;
    view! { <Show when=move || live.can_edit()>{children()}</Show> }
}
