//! `migdeck recover`: closes interrupted operations and restores layouts, as a daemon does when it
//! starts.

use std::time::Duration;

use migdeck_shared::api::{Channel, GpuProgress, Operation, Outcome};
use migdeck_shared::{Code, GpuId, Problem};

use super::lookup::this_node;
use super::{CommandError, CommandResult, Context, pause};
use crate::auth::accounts;
use crate::error_chain;
use crate::output::{json, say};
use crate::service::Service;
use crate::store::Store;
use crate::wiring::Node;

/// A driver call can outlive the process that made it. This is long enough for one to return.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Fails if a GPU is left with neither its old layout nor its wanted one.
pub fn run(context: &Context) -> CommandResult {
    if context.settings.read_only {
        return Err(read_only().into());
    }
    let node = context.node_beside_daemon()?;
    let state = this_node(&node.services.for_actor(accounts::this_user()))?;
    let operations = node.reconciler.run(&state.gpus, LOCK_TIMEOUT)?;
    if context.as_json {
        json(&operations);
    } else if operations.is_empty() {
        say("Nothing to recover or restore.");
    } else {
        for operation in &operations {
            say(describe(operation));
        }
    }

    let is_any_still_open = !node.store.unfinished()?.is_empty();
    let failure = operations
        .iter()
        .filter(|operation| has_failed(operation, &operations))
        .find_map(Operation::problem);
    let problem = match failure {
        Some(problem) => problem.clone(),
        None if is_any_still_open => Problem::new(
            Code::Locked,
            "An operation is still running, or a call of one is stuck in the driver.",
            "Try again when it has ended.",
        ),
        None => return Ok(()),
    };
    Err(CommandError {
        problem,
        json_is_written: context.as_json,
    })
}

/// A partial change does not count as failed if restores in `all` have since put its GPUs right.
fn has_failed(operation: &Operation, all: &[Operation]) -> bool {
    if is_restore(operation) {
        return operation.outcome != Some(Outcome::Applied);
    }
    operation.outcome == Some(Outcome::Partial)
        && !operation
            .gpus
            .iter()
            .all(|gpu| was_restored(&gpu.plan.gpu, all))
}

fn is_restore(operation: &Operation) -> bool {
    operation.actor.channel == Channel::Boot
}

fn was_restored(id: &GpuId, operations: &[Operation]) -> bool {
    operations
        .iter()
        .filter(|operation| is_restore(operation) && operation.outcome == Some(Outcome::Applied))
        .flat_map(|restore| &restore.gpus)
        .any(|gpu| gpu.plan.gpu == *id)
}

/// One line about a restore, or about an interrupted operation that was closed.
pub fn describe(operation: &Operation) -> String {
    let what = if is_restore(operation) {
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

/// A notice for each GPU that has an open operation in the journal, other than those in `running`.
/// An operation stays open for as long as no migdeck that may change its GPU has recovered it.
pub fn open_operations(store: &Store, running: &[Operation]) -> Vec<Problem> {
    if !store.exists() {
        return Vec::new();
    }
    let intents = store.unfinished().unwrap_or_else(|problem| {
        tracing::debug!(
            error = error_chain::describe(&problem),
            "The journal was not read"
        );
        Vec::new()
    });
    let mut notices = Vec::new();
    for intent in &intents {
        let operation = &intent.operation;
        if running.iter().any(|known| known.id == operation.id) {
            continue;
        }
        let what = if intent.undo.is_selftest {
            "A self-test"
        } else {
            "An operation"
        };
        for GpuProgress { plan, .. } in operation.gpus.iter().filter(|gpu| gpu.outcome.is_none()) {
            let message = format!(
                "{what} is running on {}, or was cut short. The layout before it: {}.",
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

/// Recovering a self-test that changed the MIG mode can take a GPU reset. A daemon has the driver
/// open and would block that reset, unless it is paused.
pub fn require_pause_for_open_selftest(node: &Node, daemon: &dyn Service) -> Result<(), Problem> {
    let intents = node.store.unfinished()?;
    let selftests = intents.iter().filter(|intent| intent.undo.is_selftest);
    for GpuProgress { plan, .. } in selftests.flat_map(|intent| &intent.operation.gpus) {
        if !plan.changes_mode() || pause::is_paused(daemon)? {
            continue;
        }
        let readings = node.executor.read(&[&plan.gpu])?;
        let needs_reset = readings
            .iter()
            .any(|(card, _)| card.identity.resets_for_mode_change());
        if needs_reset {
            return Err(Problem::new(
                Code::InUse,
                format!(
                    "A self-test is open on {}. Restoring its mode needs a reset, which the \
                     running daemon would block.",
                    plan.gpu
                ),
                "Run `migdeck pause`, then this command again, then `migdeck resume`.",
            ));
        }
    }
    Ok(())
}
