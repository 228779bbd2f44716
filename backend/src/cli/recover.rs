//! `migdeck recover`: once, what the daemon does at its start.

use std::time::Duration;

use migdeck_shared::api::{Channel, Operation, Outcome};
use migdeck_shared::{Code, Problem};

use super::output::{json, say};
use super::{Done, Failed};
use crate::auth::local;
use crate::console::Engine;

/// Long enough for a call that outlived its process to return.
const PATIENCE: Duration = Duration::from_secs(10);

/// Fails if a GPU was left neither in its old layout nor in its wanted one.
pub fn run(engine: &std::sync::Arc<Engine>, as_json: bool) -> Done {
    let node = super::this_node(&engine.console(local::this_user()))?;
    let operations = engine.keep_up(&node.gpus, PATIENCE)?;
    match &operations[..] {
        all if as_json => json(&all),
        [] => say("Nothing to recover or restore."),
        all => all.iter().for_each(|operation| say(describe(operation))),
    }
    let fell_short = |operation: &&Operation| {
        operation.outcome == Some(Outcome::Partial)
            || (operation.actor.channel == Channel::Boot && operation.outcome != Some(Outcome::Applied))
    };
    let open = || {
        Problem::new(
            Code::Locked,
            "An operation is still running, or a call of one is stuck in the driver.",
            "Try again when it has ended.",
        )
    };
    let problem = operations.iter().filter(fell_short).find_map(Operation::problem).cloned().or((!engine
        .store
        .unfinished()?
        .is_empty())
    .then(open));
    problem.map_or(Ok(()), |problem| Err(Failed { problem, json_is_written: as_json }))
}

pub fn describe(operation: &Operation) -> String {
    let what = if operation.actor.channel == Channel::Boot { "Restoring" } else { "Closed an interrupted operation" };
    format!("{what}: {}: {}.", operation.summary(), operation.outcome.map_or("", Outcome::word))
}
