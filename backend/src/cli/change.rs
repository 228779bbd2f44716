//! Showing a plan, applying it, and following its steps: what every command that changes a GPU has in common.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use migdeck_shared::api::{
    ApplyRequest, CapacityChange, GpuRequest, Operation, Outcome, Plan, PlanId, PlanRequest,
    StepReport, StepStatus,
};
use migdeck_shared::{Code, GpuPlan, Mode, Problem, Shape, planner, text};

use super::grid::{self, BOLD, DIM, GOOD, WARNING};
use super::output::{json, remark, say, warn};
use super::{Done, Failed, leases, time};
use crate::service::Service;

const POLL: Duration = Duration::from_millis(40);

#[derive(Args, Clone, Debug)]
pub struct ChangeOptions {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Queue it, and have the daemon apply it once nothing that it would destroy is held
    #[arg(long)]
    pub when_idle: bool,
    /// With --when-idle: not before this time
    #[arg(long, value_name = "TIME", requires = "when_idle")]
    not_before: Option<String>,
    /// With --when-idle: give up at this time [default: a week after it is due]
    #[arg(long, value_name = "TIME", requires = "when_idle")]
    give_up: Option<String>,
}

/// Plans, and unless it is a dry run applies. `success` is all that a real run writes to standard output.
pub fn run(
    service: &dyn Service,
    gpus: Vec<GpuRequest>,
    options: &ChangeOptions,
    as_json: bool,
    success: &str,
) -> Done {
    if options.when_idle {
        return Ok(queue(service, gpus, options, as_json)?);
    }
    let plan = plan(service, gpus, options)?;
    if options.dry_run {
        show_dry_run(&plan, as_json);
        return Ok(());
    }
    let operation = apply(service, &plan, options, as_json)?;
    report(&operation, failure(&operation), as_json, success)
}

pub fn queue(
    service: &dyn Service,
    gpus: Vec<GpuRequest>,
    options: &ChangeOptions,
    as_json: bool,
) -> Result<(), Problem> {
    if options.dry_run {
        let node = super::this_node(service)?;
        let wished = node.gpus.iter().filter_map(|gpu| {
            Some((
                gpu,
                gpus.iter()
                    .find(|wish| wish.gpu.selects(gpu.id.index, &gpu.id.uuid))?,
            ))
        });
        let plans = wished.map(|(gpu, wish)| {
            planner::plan(&gpu.unheld(), &wish.target()).map_err(|problem| problem.about(&gpu.id))
        });
        show_dry_run(
            &Plan {
                id: PlanId(String::new()),
                expires_at_ms: 0,
                gpus: plans.collect::<Result<_, _>>()?,
            },
            as_json,
        );
        return Ok(());
    }
    if !service.has_daemon() {
        return Err(Problem::new(
            Code::Unreachable,
            "No daemon is running, and it takes one to wait for the GPUs.",
            "Start `migdeck serve`, or give its --data-dir.",
        ));
    }
    let time = |written: &Option<String>| written.as_deref().map(time::future).transpose();
    let change = CapacityChange::Queue {
        gpus,
        reason: options.reason.clone(),
        not_before_ms: time(&options.not_before)?,
        gives_up_at_ms: time(&options.give_up)?,
    };
    leases::change(service, &change, as_json)
}

pub fn plan(
    service: &dyn Service,
    gpus: Vec<GpuRequest>,
    options: &ChangeOptions,
) -> Result<Plan, Problem> {
    let plan = service.plan(&PlanRequest {
        gpus,
        dry_run: options.dry_run,
        reason: options.reason.clone(),
    })?;
    plan.gpus
        .iter()
        .flat_map(|gpu| &gpu.warnings)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .for_each(warn);
    Ok(plan)
}

pub fn show_dry_run(plan: &Plan, as_json: bool) {
    if as_json {
        json(plan);
    } else {
        plan.gpus.iter().for_each(|gpu| say(preview(gpu)));
        say(format_args!(
            "{}. This was a dry run: nothing was changed.",
            GpuPlan::summarise(&plan.gpus)
        ));
    }
}

/// Follows the operation to its end.
pub fn apply(
    service: &dyn Service,
    plan: &Plan,
    options: &ChangeOptions,
    as_json: bool,
) -> Result<Operation, Problem> {
    let mut operation = service.apply(
        &plan.id,
        &ApplyRequest {
            reason: options.reason.clone(),
        },
    )?;
    let mut shown = Vec::new();
    loop {
        if !as_json {
            show_progress(&operation, &mut shown);
        }
        if operation.outcome.is_some() {
            operation
                .gpus
                .iter()
                .flat_map(|gpu| &gpu.afterwards)
                .for_each(warn);
            return Ok(operation);
        }
        std::thread::sleep(POLL);
        operation = service.operation(&operation.id)?;
    }
}

pub fn failure(operation: &Operation) -> Option<Problem> {
    let problem = operation
        .problem()
        .filter(|_| operation.outcome != Some(Outcome::Applied))?;
    Some(Problem {
        message: format!("{} {}", problem.message, aftermath(operation)),
        ..problem.clone()
    })
}

pub fn report(
    operation: &Operation,
    failure: Option<Problem>,
    as_json: bool,
    success: &str,
) -> Done {
    if as_json {
        json(operation);
    } else if failure.is_none() {
        say(success);
    }
    failure.map_or(Ok(()), |problem| {
        Err(Failed {
            problem,
            json_is_written: as_json,
        })
    })
}

fn aftermath(operation: &Operation) -> String {
    let each = operation.gpus.iter().map(|gpu| {
        format!(
            "{}: {}",
            gpu.plan.gpu,
            gpu.outcome.map_or("", Outcome::label)
        )
    });
    match operation.outcome {
        Some(Outcome::Refused) => "Nothing was changed.".into(),
        Some(Outcome::RolledBack) => "The change was undone.".into(),
        _ => format!(
            "The change is partial ({}).",
            each.collect::<Vec<_>>().join(", ")
        ),
    }
}

/// Prints each step whenever it reaches a result. `shown` has the last status printed for each.
fn show_progress(operation: &Operation, shown: &mut Vec<StepStatus>) {
    let steps = operation.gpus.iter().flat_map(|gpu| {
        gpu.plan
            .steps
            .iter()
            .zip(&gpu.steps)
            .map(move |(step, report)| (&gpu.plan, step, report.status))
    });
    shown.resize(steps.clone().count(), StepStatus::Waiting);
    for ((plan, step, status), shown) in steps.zip(shown) {
        let style = match status {
            StepStatus::Done => GOOD,
            StepStatus::Failed | StepStatus::Undone => WARNING,
            StepStatus::Waiting | StepStatus::Running | StepStatus::NotTried => continue,
        };
        if std::mem::replace(shown, status) != status {
            remark(format_args!(
                "{style}{} {:6}{style:#} {}: {}",
                status.symbol(),
                status.label(),
                plan.gpu,
                plan.describe(step)
            ));
        }
    }
}

fn preview(plan: &GpuPlan) -> String {
    match plan.steps.is_empty() {
        true => format!(
            "{BOLD}{}{BOLD:#}  {} · nothing to change\n",
            plan.gpu,
            plan.gpu.model()
        ),
        false => draw(plan, Some(&plan.after), &[]),
    }
}

/// The grids before and after, and the steps. Without `reports` the steps have not begun.
pub fn draw(plan: &GpuPlan, after: Option<&Shape>, reports: &[StepReport]) -> String {
    let mut out = format!("{BOLD}{}{BOLD:#}  {}", plan.gpu, plan.gpu.model());
    let mut draw = |title: &str, shape: &Shape, other: &Shape, change: (&str, anstyle::Style)| {
        out += &format!(
            "\n  {DIM}{title}{DIM:#}{}\n",
            shape.mig.map(|mig| format!(" · {mig}")).unwrap_or_default()
        );
        if let Some(board) = plan
            .board
            .as_ref()
            .filter(|_| shape.mig.is_some_and(|mig| mig.current == Mode::On))
        {
            let label =
                |instance: &migdeck_shared::Instance| match other.layout.get(&instance.place) {
                    Some(_) => grid::label_of(plan.state_of(&instance.place)),
                    None => (change.0.to_owned(), change.1),
                };
            out += &grid::draw(board, &shape.layout, label);
        }
        out.truncate(out.trim_end().len());
    };
    match after.filter(|after| **after != plan.before || !plan.steps.is_empty()) {
        None => draw("Layout", &plan.before, &plan.before, ("", DIM)),
        Some(after) => {
            draw("Before", &plan.before, after, ("−destroy", WARNING));
            draw("After", after, &plan.before, ("+create", GOOD));
        }
    }
    for (n, step) in plan.steps.iter().enumerate() {
        let result = reports
            .get(n)
            .map(|report| format!(": {}", report.status.label()));
        out += &format!(
            "\n  {}. {}{}",
            n + 1,
            plan.describe(step),
            result.unwrap_or_default()
        );
    }
    let untouched: Vec<String> = plan
        .untouched()
        .map(|place| {
            format!(
                "{} ({})",
                text::place(plan.board.as_ref(), place),
                plan.state_of(place).label()
            )
        })
        .collect();
    if !untouched.is_empty() && !plan.steps.is_empty() {
        out += &format!("\n  Untouched: {}", untouched.join(", "));
    }
    out + "\n"
}
