//! The GPUs that a file is written from or checked against: this node's, or recorded boards.

use std::time::Duration;

use migdeck_shared::preset::PresetEntry;
use migdeck_shared::{Code, Gpu, Problem};

use crate::cli::context::{Access, Context};
use crate::cli::lookup::{require_no_problem, this_node};
use crate::error_chain;
use crate::node::{driver, executor};
use crate::service::Service;
use crate::store::Store;

/// More than any node has. It limits the work that an absurd index in a file can cause.
const MAX_GPUS: u32 = 64;
const MAX_READ_ATTEMPTS: u32 = 16;
/// Longer than a sample is reused, so that each attempt sees a new one.
const RETRY_INTERVAL: Duration = Duration::from_millis(300);

/// This node's GPUs, read while no operation is changing them. It fails if one could not be read.
/// A file with a missing, outdated or half-changed GPU would be wrong without looking wrong.
pub fn read_stable(context: &Context) -> Result<Vec<Gpu>, Problem> {
    let service = context.service(Access::Read)?;
    for _ in 0..MAX_READ_ATTEMPTS {
        let was_changing = is_changing(&*service, &context.store);
        let gpus = this_node(&*service)?.gpus;
        if !was_changing && !is_changing(&*service, &context.store) {
            require_no_problem(&gpus)?;
            return Ok(gpus);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    Err(executor::unfinished())
}

fn is_changing(service: &dyn Service, store: &Store) -> bool {
    // An operation stands still while its hook runs, so a hook must not wait for it to end.
    let is_called_by_hook = std::env::var_os("MIGDECK_OPERATION").is_some();
    if is_called_by_hook {
        return false;
    }
    has_open_operation(store) || has_running_operation(service)
}

/// False also if this user can't read the journal.
fn has_open_operation(store: &Store) -> bool {
    store.exists()
        && store
            .unfinished()
            .inspect_err(log_failed_check)
            .is_ok_and(|open| !open.is_empty())
}

fn has_running_operation(service: &dyn Service) -> bool {
    let Ok(state) = service.state().inspect_err(log_failed_check) else {
        return false;
    };
    state
        .operations
        .iter()
        .any(|operation| operation.outcome.is_none())
}

fn log_failed_check(problem: &Problem) {
    tracing::debug!(
        error = error_chain::describe(problem),
        "Could not check for a running operation"
    );
}

/// Idle GPUs made from recorded boards. Several boards give one GPU each. A single board gives as
/// many as the indices in `entries` call for.
pub fn from_recorded_boards(
    boards: &[String],
    entries: &[PresetEntry],
) -> Result<Vec<Gpu>, Problem> {
    let highest_index = entries
        .iter()
        .flat_map(|entry| entry.gpus.iter().flatten())
        .max();
    let count = match highest_index {
        Some(index) if boards.len() == 1 => index.saturating_add(1).min(MAX_GPUS),
        _ => boards.len() as u32,
    };
    // A board is sold as several products. The one that a device-filter names is preferred.
    let matches_a_filter = |gpu: &Gpu| {
        entries
            .iter()
            .any(|entry| !entry.filters.is_empty() && entry.selects(gpu))
    };
    let mut gpus = Vec::new();
    for (index, board) in (0..count).zip(boards.iter().cycle()) {
        let gpu = driver::recorded(board, index, matches_a_filter).map_err(|unknown| {
            Problem::new(
                Code::NotFound,
                unknown.to_string(),
                "For another board, use `apply --dry-run` on a machine that has it.",
            )
        })?;
        gpus.push(gpu);
    }
    Ok(gpus)
}
