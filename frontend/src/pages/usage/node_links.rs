//! On a hub, links to the nodes' own Usage pages, which have the layout advice.

use leptos::prelude::*;
use migdeck_shared::fleet::{FleetNode, FleetPage};

use super::query::PERIOD_PARAMS;
use crate::api;
use crate::navigation::{Tab, use_navigator};
use crate::state::load_into;

const MAX_LINKS: usize = 24;

#[component]
pub fn NodeLinks() -> impl IntoView {
    let navigator = use_navigator();
    let fleet = RwSignal::new(FleetPage::default());
    Effect::new(move || {
        load_into(fleet, async {
            api::fleet(&[("limit", MAX_LINKS.to_string())]).await
        });
    });
    let link = move |node: &FleetNode| {
        let period = PERIOD_PARAMS.map(|name| (name, navigator.param(name).unwrap_or_default()));
        let params: Vec<_> = period
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .collect();
        view! {
            <li>
                <a
                    class="link font-mono"
                    rel="external"
                    href=Tab::Usage.href_on_node(&node.name, &params)
                >
                    {node.name.clone()}
                </a>
            </li>
        }
    };
    let has_more = move || fleet.read().matching as usize > MAX_LINKS;
    view! {
        <section class="card grid gap-2 px-3.5 py-2.5" aria-label="Layout advice">
            <h2 class="font-semibold">"Layout advice"</h2>
            <p class="text-dim">
                "Each node replays its own jobs and requests. Its Usage page says which layout would have served them better."
            </p>
            <ul class="flex flex-wrap gap-x-4 gap-y-1.5">
                {move || fleet.read().nodes.iter().map(link).collect_view()}
            </ul>
            <Show when=has_more>
                <p class="text-dim">"Open the other nodes from the Fleet page."</p>
            </Show>
        </section>
    }
}
