//! A hub's Rollouts page: starts to roll a preset out to many nodes, and lists the rollouts.

mod form;
mod nodes;

use leptos::prelude::*;

use migdeck_shared::fleet::{Rollout, RolloutState};
use migdeck_shared::{RolloutId, text};

use self::form::NewRollout;
use self::nodes::{count_nodes, node_list, state_pill};
use crate::components::{Button, Loading, PageFrame, Submission};
use crate::state::{load_into, use_app};
use crate::{api, browser};

const POLL_MS: u64 = 1000;

#[component]
pub fn RolloutsPage() -> impl IntoView {
    let rollouts = RwSignal::new(None::<Vec<Rollout>>);
    let ticker = use_app().live.ticker(POLL_MS);
    Effect::new(move || {
        ticker.get();
        load_into(rollouts, async { api::rollouts().await.map(Some) });
    });
    let ids = move || {
        rollouts
            .read()
            .iter()
            .flatten()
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
            <Show when=move || rollouts.read().is_none()>
                <Loading />
            </Show>
            <For each=ids key=RolloutId::clone let:id>
                <RolloutCard id rollouts />
            </For>
        </PageFrame>
    }
}

#[component]
fn RolloutCard(id: RolloutId, rollouts: RwSignal<Option<Vec<Rollout>>>) -> impl IntoView {
    let editor = use_app().editor;
    let id = StoredValue::new(id);
    let rollout = Memo::new(move |_| {
        rollouts
            .read()
            .iter()
            .flatten()
            .find(|rollout| rollout.id == *id.read_value())
            .cloned()
    });
    let is_running = move || {
        rollout
            .read()
            .as_ref()
            .is_some_and(|rollout| rollout.state == RolloutState::Running)
    };
    let submission = Submission::default();
    let stop = move || {
        let id = id.get_value();
        submission.start(async move { editor.report(api::stop_rollout(&id).await) });
    };
    let stop_button = view! {
        <Show when=is_running>
            <Button class="small" submission on_press=stop>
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
