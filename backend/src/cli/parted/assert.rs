//! `assert`: against the GPUs, against a recorded board, or of the file alone.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::preset::{self, PresetEntry};
use migdeck_shared::{Code, Gpu, GpuPlan, Mode, Problem, Step, planner};
use serde_json::json;

use super::{Assert, Context};
use crate::cli::grid::{self, BOLD, GOOD};
use crate::cli::output::{json, remark, say, warn};
use crate::cli::this_node;
use crate::integrations::mig_parted::{Config, Scope};
use crate::node::driver;

const VALID: &str = "Selected MIG configuration is valid";
/// More than any node has. It bounds what a wild index in a file can cause.
const MAX_GPUS: u32 = 64;

impl Assert {
    pub(super) fn run(&self, context: &Context<'_>) -> Result<(), Problem> {
        let (config, scope) = (self.selection.read("assert", context)?, self.mode.scope());
        let (success, plans) = if !self.board.is_empty() {
            (VALID, fits(&config, &self.board, context.as_json)?)
        } else if self.valid_config == Some(true) {
            config.warnings().iter().for_each(warn);
            config.entries(&[]).map(|_| (VALID, Vec::new()))?
        } else {
            is_applied(
                &config,
                &this_node((context.service)(false)?.as_ref())?.gpus,
                scope,
            )?;
            let of_modes = "Selected MIG mode settings from configuration currently applied";
            (
                if scope == Scope::Modes {
                    of_modes
                } else {
                    "Selected MIG configuration currently applied"
                },
                Vec::new(),
            )
        };
        if context.as_json {
            json(&json!({ "message": success, "gpus": plans }))
        } else {
            say(success)
        }
        Ok(())
    }
}

/// The GPUs that the config selects, each with what is asked of it.
fn selected<'a>(
    config: &Config,
    gpus: &'a [Gpu],
    scope: Scope,
) -> Result<Vec<(&'a Gpu, GpuRequest)>, Problem> {
    let (requests, warnings) = config.requests(gpus, scope)?;
    warnings.iter().for_each(warn);
    Ok(requests
        .into_iter()
        .filter_map(|request| {
            Some((
                gpus.iter()
                    .find(|gpu| request.gpu.selects(gpu.id.index, &gpu.id.uuid))?,
                request,
            ))
        })
        .collect())
}

fn is_applied(config: &Config, gpus: &[Gpu], scope: Scope) -> Result<(), Problem> {
    let mismatch = |why: String| {
        Problem::new(
            Code::NotApplied,
            "Assertion failure: selected configuration not currently applied",
            why,
        )
    };
    let entries = config.entries(gpus)?;
    let wanted = |gpu| preset::entry_for(&entries, gpu);
    if let Some(problem) = gpus
        .iter()
        .filter(|gpu| wanted(gpu).is_some())
        .find_map(|gpu| Some(gpu.problem.clone()?.about(&gpu.id)))
    {
        return Err(problem);
    }
    if let Some(gpu) = gpus
        .iter()
        .find(|gpu| gpu.mig.is_none() && wanted(gpu).is_some_and(|entry| entry.mode == Mode::On))
    {
        return Err(mismatch(format!(
            "{} does not support MIG. Leave it out with devices or a device-filter.",
            gpu.id
        )));
    }
    let differs = |(gpu, request): &(&Gpu, GpuRequest)| {
        let is_met = |plan: GpuPlan| {
            plan.steps
                .iter()
                .all(|step| matches!(step, Step::CancelPendingMode { .. }))
        };
        (!planner::plan(gpu, &request.target()).is_ok_and(is_met))
            .then(|| format!("{} has {}. ", gpu.id, gpu.shape()))
    };
    let differences: String = selected(config, gpus, scope)
        .map_err(|problem| mismatch(problem.to_string()))?
        .iter()
        .filter_map(differs)
        .collect();
    if gpus.iter().all(|gpu| wanted(gpu).is_none()) {
        return Err(mismatch(
            "The config selects no GPU here. Check it against `migdeck status`.".into(),
        ));
    }
    if differences.is_empty() {
        Ok(())
    } else {
        Err(mismatch(format!(
            "{differences}`apply --dry-run` shows what would change."
        )))
    }
}

/// One board stands for as many GPUs as the config's indices call for. Several stand for one each.
pub(super) fn recorded(boards: &[String], entries: &[PresetEntry]) -> Result<Vec<Gpu>, Problem> {
    let highest = entries
        .iter()
        .flat_map(|entry| entry.gpus.iter().flatten())
        .max()
        .filter(|_| boards.len() == 1);
    let count = highest.map_or(boards.len() as u32, |index| {
        index.saturating_add(1).min(MAX_GPUS)
    });
    let is_meant = |gpu: &Gpu| {
        entries
            .iter()
            .any(|entry| !entry.filters.is_empty() && entry.selects(gpu))
    };
    let gpus = (0..count)
        .zip(boards.iter().cycle())
        .map(|(index, key)| driver::recorded(key, index, is_meant));
    gpus.collect::<Result<_, _>>().map_err(|unknown| {
        Problem::new(
            Code::NotFound,
            unknown.to_string(),
            "For another board, use `apply --dry-run` on a machine that has it.",
        )
    })
}

fn fits(config: &Config, boards: &[String], as_json: bool) -> Result<Vec<GpuPlan>, Problem> {
    let gpus = recorded(boards, &config.entries(&[])?)?;
    let planned = |(gpu, request): (&Gpu, GpuRequest)| {
        planner::plan(gpu, &request.target())
            .map_err(|problem| problem.about(format_args!("{} ({})", gpu.id, gpu.id.model())))
    };
    let plans: Vec<GpuPlan> = selected(config, &gpus, Scope::Everything)?
        .into_iter()
        .map(planned)
        .collect::<Result<_, _>>()?;
    if plans.is_empty() {
        return Err(Problem::new(
            Code::DoesNotFit,
            "The config selects no GPU with MIG of that board.",
            "Check its device-filter, or choose another config with -c.",
        ));
    }
    for plan in plans.iter().filter(|_| !as_json) {
        plan.warnings.iter().for_each(warn);
        let board = plan
            .board
            .as_ref()
            .filter(|_| !plan.after.layout.is_empty());
        let drawn = board
            .map(|board| grid::draw(board, &plan.after.layout, |_| ("fits".into(), GOOD)))
            .unwrap_or_default();
        remark(format_args!(
            "{BOLD}{}{BOLD:#}  {} · {}\n{drawn}",
            plan.gpu,
            plan.gpu.model(),
            plan.after
        ));
    }
    Ok(plans)
}
