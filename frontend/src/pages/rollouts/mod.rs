//! A hub's Rollouts page: starts to roll a preset out to many nodes, and lists the rollouts.

mod form;
mod nodes;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::fleet::{Rollout, RolloutState};
use migdeck_shared::{RolloutId, text};

use self::form::NewRollout;
use self::nodes::{count_nodes, node_list, state_pill};
use crate::components::{Button, PageFrame};
use crate::state::{load_into, use_app};
use crate::{api, browser};

const POLL_MS: u64 = 1000;

#[component]
pub fn RolloutsPage() -> impl IntoView {
    let rollouts = RwSignal::new(Vec::<Rollout>::new());
    let ticker = use_app().live.ticker(POLL_MS);
    Effect::new(move || {
        ticker.get();
        load_into(rollouts, api::rollouts());
    });
    let ids = move || {
        rollouts
            .read()
            .iter()
            .map(|rollout| rollout.id.clone())
            .collect::<Vec<_>>()
    };
    view! {
        <PageFrame
            title="Rollouts"
            description="Apply a preset to many nodes, a few at a time. Busy instances are left alone, \
            and a failure stops the rollout."
        >
            <NewRollout />
            <For each=ids key=RolloutId::clone let:id>
                <RolloutCard id rollouts />
            </For>
        </PageFrame>
    }
}

#[component]
fn RolloutCard(id: RolloutId, rollouts: RwSignal<Vec<Rollout>>) -> impl IntoView {
    let editor = use_app().editor;
    let id = StoredValue::new(id);
    let rollout = Memo::new(move |_| {
        rollouts
            .read()
            .iter()
            .find(|rollout| rollout.id == *id.read_value())
            .cloned()
    });
    let is_running = move || {
        rollout
            .read()
            .as_ref()
            .is_some_and(|rollout| rollout.state == RolloutState::Running)
    };
    let stop = move || {
        let id = id.get_value();
        spawn_local(async move { editor.report(api::stop_rollout(&id).await) });
    };
    let stop_button = view! {
        <Show when=is_running>
            <Button class="small" on_press=stop>
                "Stop rollout"
            </Button>
        </Show>
    };
    view! {
        <article class="card grid grid-cols-1 gap-2 p-3">
            <div class="flex flex-wrap items-center gap-x-3 gap-y-1">
                {move || rollout.read().as_ref().map(heading)} {stop_button}
            </div>
            {move || rollout.read().as_ref().map(node_list)}
        </article>
    }
}

fn heading(rollout: &Rollout) -> impl IntoView + use<> {
    let details = format!(
        "{} of {} · {} · {}",
        count_nodes(rollout, RolloutState::Done),
        text::count(rollout.nodes.len(), "node"),
        text::escape_unsafe(&rollout.by),
        browser::local_time(rollout.started_at_ms)
    );
    view! {
        <b>{text::escape_unsafe(&rollout.request.preset)}</b>
        {state_pill(rollout, rollout.state)}
        <span class="grow text-dim">{details}</span>
    }
}
