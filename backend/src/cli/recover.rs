//! `migdeck recover`: once, what the daemon does at its start.

use std::time::Duration;

use migdeck_shared::api::{Channel, GpuProgress, Operation, Outcome};
use migdeck_shared::{Code, GpuId, Problem};

use super::output::{json, say};
use super::{Context, Done, Failed};
use crate::auth::accounts;
use crate::service::Service;
use crate::store::Store;
use crate::wiring::Node;

/// Long enough for a call that outlived its process to return.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Fails if a GPU was left neither in its old layout nor in its wanted one.
pub fn run(context: &Context) -> Done {
    if context.settings.read_only {
        return Err(read_only().into());
    }
    let as_json = context.as_json;
    let node = context.node_beside_daemon()?;
    let state = super::this_node(&node.services.for_actor(accounts::this_user()))?;
    let operations = node.reconciler.run(&state.gpus, LOCK_TIMEOUT)?;
    match &operations[..] {
        all if as_json => json(&all),
        [] => say("Nothing to recover or restore."),
        all => all.iter().for_each(|operation| say(describe(operation))),
    }
    let open = || {
        Problem::new(
            Code::Locked,
            "An operation is still running, or a call of one is stuck in the driver.",
            "Try again when it has ended.",
        )
    };
    let problem = operations
        .iter()
        .filter(|operation| fell_short(operation, &operations))
        .find_map(Operation::problem)
        .cloned()
        .or((!node.store.unfinished()?.is_empty()).then(open));
    problem.map_or(Ok(()), |problem| {
        Err(Failed {
            problem,
            json_is_written: as_json,
        })
    })
}

/// A change that a reboot cut short no longer matters once `all` has restored its GPUs.
fn fell_short(operation: &Operation, all: &[Operation]) -> bool {
    let is_restore = |operation: &Operation| operation.actor.channel == Channel::Boot;
    if is_restore(operation) {
        return operation.outcome != Some(Outcome::Applied);
    }
    let restores = || {
        all.iter()
            .filter(|other| is_restore(other) && other.outcome == Some(Outcome::Applied))
    };
    let was_restored = |gpu: &GpuId| {
        restores()
            .flat_map(|restore| &restore.gpus)
            .any(|it| it.plan.gpu == *gpu)
    };
    operation.outcome == Some(Outcome::Partial)
        && !operation.gpus.iter().all(|it| was_restored(&it.plan.gpu))
}

pub fn describe(operation: &Operation) -> String {
    let what = if operation.actor.channel == Channel::Boot {
        "Restoring"
    } else {
        "Closed an interrupted operation"
    };
    format!(
        "{what}: {}: {}.",
        operation.summary(),
        operation.outcome.map_or("", Outcome::label)
    )
}

fn read_only() -> Problem {
    Problem::new(
        Code::ReadOnly,
        "Recovering changes GPUs, and migdeck is read-only.",
        "To allow it for one GPU, run `migdeck recover --read-only=false --manage N`.",
    )
}

/// A notice for each GPU that has an operation open in the journal, other than those in `running`.
/// A migdeck that may not change the GPU leaves it open, so this can last.
pub fn open_operations(store: &Store, running: &[Operation]) -> Vec<Problem> {
    let mut notices = Vec::new();
    let intents = if store.exists() {
        store.unfinished().unwrap_or_default()
    } else {
        Vec::new()
    };
    for intent in intents
        .iter()
        .filter(|intent| running.iter().all(|known| known.id != intent.operation.id))
    {
        let what = if intent.found.is_trial {
            "A self-test"
        } else {
            "An operation"
        };
        for GpuProgress { plan, .. } in intent
            .operation
            .gpus
            .iter()
            .filter(|gpu| gpu.outcome.is_none())
        {
            let message = format!(
                "{what} is running on {}, or was cut short. Before it: {}.",
                plan.gpu, plan.before
            );
            let remedy = format!(
                "If it was cut short, run `migdeck recover --manage {}`.",
                plan.gpu.index
            );
            notices.push(Problem::new(Code::Interrupted, message, remedy));
        }
    }
    notices
}

pub fn is_paused(daemon: &dyn Service) -> Result<bool, Problem> {
    Ok(daemon
        .state()?
        .nodes
        .iter()
        .flat_map(|node| &node.problems)
        .any(|problem| problem.code == Code::Paused))
}

/// Putting back the mode that a self-test has changed can take a reset, which a daemon's open session would block.
pub fn require_pause_for_open_selftest(node: &Node, daemon: &dyn Service) -> Result<(), Problem> {
    let selftests = node
        .store
        .unfinished()?
        .into_iter()
        .filter(|intent| intent.found.is_trial);
    for GpuProgress { plan, .. } in selftests.flat_map(|intent| intent.operation.gpus) {
        if !plan.changes_mode() || is_paused(daemon)? {
            continue;
        }
        if node
            .executor
            .read(&[&plan.gpu])?
            .iter()
            .any(|(card, _)| card.identity.resets_for_mode_change())
        {
            return Err(Problem::new(
                Code::InUse,
                format!(
                    "A self-test is open on {}. Putting its mode back takes a reset, which the running daemon would block.",
                    plan.gpu
                ),
                "Run `migdeck pause`, then this command again, then `migdeck resume`.",
            ));
        }
    }
    Ok(())
}
