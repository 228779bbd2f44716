//! The groups that the daemon's configuration gives a role.

use leptos::prelude::*;
use migdeck_shared::api::GroupRole;

use super::AccessState;
use crate::components::{Section, with_code};

#[component]
pub fn Groups(state: AccessState) -> impl IntoView {
    view! {
        <Section
            title="Groups"
            description="The roles that members of groups get. Change them in migdeck.toml."
        >
            <dl class="grid grid-cols-[auto_1fr] gap-x-4 gap-y-1.5">
                {move || row("Single sign-on", "oidc-roles", &state.access.read().oidc_roles)}
                {move || row("Unix socket", "socket-roles", &state.access.read().socket_roles)}
            </dl>
        </Section>
    }
}

fn row(title: &'static str, config_key: &str, roles: &[GroupRole]) -> impl IntoView + use<> {
    let description = if roles.is_empty() {
        format!("No group has a role. Assign roles with `{config_key}`.")
    } else {
        let describe = |GroupRole { group, role }: &GroupRole| format!("`{group}`: {role}");
        roles.iter().map(describe).collect::<Vec<_>>().join(", ")
    };
    view! {
        <dt class="text-dim">{title}</dt>
        <dd class="wrap-anywhere">{with_code(&description)}</dd>
    }
}
