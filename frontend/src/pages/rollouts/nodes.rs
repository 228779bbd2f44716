//! The nodes of a rollout or of its dry run, each with its state.

use leptos::prelude::*;
use migdeck_shared::fleet::{Rollout, RolloutNode, RolloutState};

use crate::components::with_code;
use crate::navigation::Tab;

const MAX_ROWS: usize = 50;

pub fn count_nodes(rollout: &Rollout, state: RolloutState) -> usize {
    rollout
        .nodes
        .iter()
        .filter(|node| node.state == state)
        .count()
}

pub fn node_list(rollout: &Rollout) -> impl IntoView + use<> {
    let mut nodes: Vec<&RolloutNode> = rollout.nodes.iter().collect();
    // The states sort by how much attention they need, so the cut-off hides the least important.
    nodes.sort_by_key(|node| node.state);
    let rows = nodes.iter().take(MAX_ROWS).map(|node| row(rollout, node));
    let hidden_count = nodes.len().saturating_sub(MAX_ROWS);
    let more = (hidden_count > 0)
        .then(|| view! { <li class="text-dim">{format!("And {hidden_count} more.")}</li> });
    view! { <ul>{rows.collect_view()}{more}</ul> }
}

fn row(rollout: &Rollout, node: &RolloutNode) -> impl IntoView + use<> {
    view! {
        <li class="flex flex-wrap items-baseline gap-x-3 border-t border-line py-1.5">
            <a
                class="link min-w-24 font-mono"
                rel="external"
                href=Tab::Home.href_on_node(&node.name, &[])
            >
                {node.name.clone()}
            </a>
            {node_pill(rollout, node)}
            <span class="min-w-0 basis-56 grow wrap-anywhere text-dim">
                {with_code(&node.note)}
            </span>
        </li>
    }
}

fn node_pill(rollout: &Rollout, node: &RolloutNode) -> AnyView {
    if node.skipped {
        view! {
            <span class="pill" data-tone="unknown">
                "→ Skipped"
            </span>
        }
        .into_any()
    } else {
        state_pill(rollout, node.state).into_any()
    }
}

/// The state of a rollout or of one of its nodes. In a dry run it says what would happen.
pub fn state_pill(rollout: &Rollout, state: RolloutState) -> impl IntoView + use<> {
    let (tone, label) = if rollout.request.dry_run {
        match state {
            RolloutState::Failed => ("gone", "✕ Blocked"),
            RolloutState::Waiting => ("busy", "→ Will change"),
            _ => ("idle", "✓ No change"),
        }
    } else {
        match state {
            RolloutState::Failed => ("gone", "✕ Failed"),
            RolloutState::Running => ("busy", "◌ Running"),
            RolloutState::Stopped => ("unknown", "– Stopped"),
            RolloutState::Waiting => ("idle", "○ Waiting"),
            RolloutState::Done => ("new", "✓ Done"),
        }
    };
    view! {
        <span class="pill" data-tone=tone>
            {label}
        </span>
    }
}
