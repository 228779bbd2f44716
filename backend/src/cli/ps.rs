//! `migdeck ps`.

use migdeck_shared::Problem;
use migdeck_shared::occupants::process_list_gaps;
use serde::Serialize;

use super::context::{Access, Context};
use super::lookup::node_of;
use super::processes::{self, ProcessRow};
use crate::output::{json, table, warn_each};

#[derive(Serialize)]
struct Report {
    processes: Vec<ProcessRow>,
    /// Why the list may be incomplete.
    warnings: Vec<String>,
}

pub fn run(context: &Context) -> Result<(), Problem> {
    let snapshot = context.service(Access::Read)?.state()?;
    let now_ms = snapshot.now_ms;
    let node = node_of(snapshot)?;
    let report = Report {
        processes: processes::rows(&node.gpus, now_ms),
        warnings: process_list_gaps(&node.gpus),
    };
    if context.as_json {
        json(&report);
        return Ok(());
    }
    let if_empty = if report.warnings.is_empty() {
        "No process is using a GPU."
    } else {
        "No process could be seen."
    };
    let rows = report.processes.iter().map(ProcessRow::cells);
    table(processes::HEADER, rows, if_empty);
    warn_each(&report.warnings);
    Ok(())
}
