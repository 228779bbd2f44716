//! `migdeck assert`: checks a config against the GPUs, against a recorded board, or by itself.

use clap::Args;
use migdeck_shared::api::GpuRequest;
use migdeck_shared::preset;
use migdeck_shared::{Code, Gpu, GpuPlan, Mode, Problem, Step, planner};
use serde_json::json;

use super::args::{ConfigArgs, ScopeArgs};
use super::gpus;
use crate::cli::context::{Access, Context};
use crate::cli::grid::{self, Label};
use crate::cli::lookup::{is_request_for, require_no_problem, this_node};
use crate::config::switch;
use crate::integrations::mig_parted::{Config, Scope};
use crate::output::{BOLD, GOOD, remark, warn_each};

const VALID: &str = "Selected MIG configuration is valid";
const APPLIED: &str = "Selected MIG configuration currently applied";
const MODES_APPLIED: &str = "Selected MIG mode settings from configuration currently applied";

#[derive(Args, Clone, Debug)]
#[command(mut_args = switch)]
pub struct AssertArgs {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Only check that the config is well formed. No GPU is needed
    #[arg(
        short = 'a',
        long,
        env = "MIG_PARTED_VALID_CONFIG",
        value_name = "BOOL"
    )]
    valid_config: Option<bool>,
    /// Check that the config fits this GPU model, and draw the result. No GPU is needed. Give several models for a mixed node
    #[arg(long, value_delimiter = ',', value_name = "BOARDS")]
    board: Vec<String>,
}

impl AssertArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let config = self.config.read("assert", context)?;
        let mut plans = Vec::new();
        let success = if !self.board.is_empty() {
            plans = plan_on_boards(&config, &self.board)?;
            VALID
        } else if self.valid_config == Some(true) {
            warn_each(config.warnings());
            config.entries(&[])?;
            VALID
        } else {
            let scope = self.scope.get();
            let node = this_node(&*context.service(Access::Read)?)?;
            require_applied(&config, &node.gpus, scope)?;
            if scope == Scope::Modes {
                MODES_APPLIED
            } else {
                APPLIED
            }
        };
        if !context.as_json {
            for plan in &plans {
                print_fit(plan);
            }
        }
        context.print_result(&json!({ "message": success, "gpus": plans }), success);
        Ok(())
    }
}

/// The GPUs that the config selects, each with what it asks of that GPU.
fn requests_by_gpu<'a>(
    config: &Config,
    gpus: &'a [Gpu],
    scope: Scope,
) -> Result<Vec<(&'a Gpu, GpuRequest)>, Problem> {
    let (requests, warnings) = config.requests(gpus, scope)?;
    warn_each(warnings);
    let mut pairs = Vec::new();
    for request in requests {
        if let Some(gpu) = gpus.iter().find(|gpu| is_request_for(&request, gpu)) {
            pairs.push((gpu, request));
        }
    }
    Ok(pairs)
}

fn require_applied(config: &Config, gpus: &[Gpu], scope: Scope) -> Result<(), Problem> {
    let entries = config.entries(gpus)?;
    let selected: Vec<&Gpu> = gpus
        .iter()
        .filter(|gpu| preset::entry_for(&entries, gpu).is_some())
        .collect();
    require_no_problem(selected.iter().copied())?;
    for gpu in &selected {
        let wants_mig =
            preset::entry_for(&entries, gpu).is_some_and(|entry| entry.mode == Mode::On);
        if wants_mig && gpu.mig.is_none() {
            return Err(not_applied(format!(
                "{} does not support MIG. Leave it out with devices or a device-filter.",
                gpu.id
            )));
        }
    }
    let requests = requests_by_gpu(config, gpus, scope)
        .map_err(|problem| not_applied(problem.to_string()).caused_by(problem))?;
    if selected.is_empty() {
        return Err(not_applied(
            "The config selects no GPU here. Check it against `migdeck status`.",
        ));
    }
    let differences: String = requests
        .iter()
        .filter(|(gpu, request)| !is_satisfied(gpu, request))
        .map(|(gpu, _)| format!("{} has {}. ", gpu.id, gpu.shape()))
        .collect();
    if !differences.is_empty() {
        return Err(not_applied(format!(
            "{differences}`apply --dry-run` shows what would change."
        )));
    }
    Ok(())
}

/// Only the current mode counts. A pending change of it makes no difference.
fn is_satisfied(gpu: &Gpu, request: &GpuRequest) -> bool {
    let Ok(plan) = planner::plan(gpu, &request.target()) else {
        return false;
    };
    plan.steps
        .iter()
        .all(|step| matches!(step, Step::CancelPendingMode { .. }))
}

/// The message is mig-parted's, which scripts look for. The reason goes into the remedy.
fn not_applied(reason: impl Into<String>) -> Problem {
    Problem::new(
        Code::NotApplied,
        "Assertion failure: selected configuration not currently applied",
        reason,
    )
}

fn plan_on_boards(config: &Config, boards: &[String]) -> Result<Vec<GpuPlan>, Problem> {
    let gpus = gpus::from_recorded_boards(boards, &config.entries(&[])?)?;
    let mut plans = Vec::new();
    for (gpu, request) in requests_by_gpu(config, &gpus, Scope::Everything)? {
        let plan = planner::plan(gpu, &request.target())
            .map_err(|problem| problem.about(format_args!("{} ({})", gpu.id, gpu.id.model())))?;
        plans.push(plan);
    }
    if plans.is_empty() {
        return Err(Problem::new(
            Code::DoesNotFit,
            "The config selects no GPU of that model that supports MIG.",
            "Check its device-filter, or choose another config with -c.",
        ));
    }
    Ok(plans)
}

fn print_fit(plan: &GpuPlan) {
    warn_each(&plan.warnings);
    let layout = &plan.after.layout;
    let grid = match &plan.board {
        Some(board) if !layout.is_empty() => {
            grid::draw(board, layout, |_| Label::new("fits", GOOD))
        }
        _ => String::new(),
    };
    remark(format_args!(
        "{BOLD}{}{BOLD:#}  {} · {}\n{grid}",
        plan.gpu,
        plan.gpu.model(),
        plan.after
    ));
}
