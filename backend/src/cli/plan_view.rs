//! Plans and operations as text: the grids before and after, and the steps.

use anstyle::Style;
use migdeck_shared::api::{Operation, StepReport, StepStatus};
use migdeck_shared::{GpuPlan, Mode, Shape, Step, text};

use super::grid::{self, Label};
use crate::output::{BOLD, DIM, GOOD, WARNING, remark};

/// A plan that has not been applied.
pub fn preview(plan: &GpuPlan) -> String {
    if plan.steps.is_empty() {
        format!("{} · nothing to change\n", heading(plan))
    } else {
        draw(plan, Some(&plan.after), &[])
    }
}

/// The grids before and after, and the steps. `reports` is empty if the steps have not begun.
pub fn draw(plan: &GpuPlan, after: Option<&Shape>, reports: &[StepReport]) -> String {
    let before = &plan.before;
    let mut lines = vec![heading(plan)];
    match after {
        Some(after) if after != before || !plan.steps.is_empty() => {
            lines.push(draw_shape(
                plan,
                "Before",
                before,
                after,
                Label::new("−destroy", WARNING),
            ));
            lines.push(draw_shape(
                plan,
                "After",
                after,
                before,
                Label::new("+create", GOOD),
            ));
        }
        _ => lines.push(draw_shape(plan, "Layout", before, before, Label::default())),
    }
    for (index, step) in plan.steps.iter().enumerate() {
        let line = format!("  {}. {}", index + 1, plan.describe(step));
        lines.push(match reports.get(index) {
            Some(report) => format!("{line}: {}", report.status.label()),
            None => line,
        });
    }
    let untouched = describe_untouched(plan);
    if !untouched.is_empty() && !plan.steps.is_empty() {
        lines.push(format!("  Untouched: {}", untouched.join(", ")));
    }
    lines.join("\n") + "\n"
}

fn heading(plan: &GpuPlan) -> String {
    format!("{BOLD}{}{BOLD:#}  {}", plan.gpu, plan.gpu.model())
}

/// A title, and the grid if MIG is on. Instances that `other` lacks get the label `changed`.
fn draw_shape(plan: &GpuPlan, title: &str, shape: &Shape, other: &Shape, changed: Label) -> String {
    let mode = shape.mig.map(|mig| format!(" · {mig}")).unwrap_or_default();
    let mut text = format!("  {DIM}{title}{DIM:#}{mode}\n");
    if let Some(board) = &plan.board
        && shape.mig.is_some_and(|mig| mig.current == Mode::On)
    {
        text += &grid::draw(board, &shape.layout, |instance| {
            match other.layout.get(&instance.place) {
                Some(_) => Label::of_state(plan.state_of(&instance.place)),
                None => changed.clone(),
            }
        });
    }
    text.trim_end().to_owned()
}

fn describe_untouched(plan: &GpuPlan) -> Vec<String> {
    plan.untouched()
        .map(|place| {
            let name = text::place(plan.board.as_ref(), place);
            format!("{name} ({})", plan.state_of(place).label())
        })
        .collect()
}

/// Prints the steps of a running operation as they finish.
#[derive(Default)]
pub struct StepPrinter {
    /// The status last printed for each step, over all the operation's GPUs.
    printed: Vec<StepStatus>,
}

impl StepPrinter {
    /// Prints the steps that have a new result since the last call.
    pub fn print_new_results(&mut self, operation: &Operation) {
        let mut index = 0;
        for gpu in &operation.gpus {
            for (step, report) in gpu.plan.steps.iter().zip(&gpu.steps) {
                if index == self.printed.len() {
                    self.printed.push(StepStatus::Waiting);
                }
                if let Some(style) = result_style(report.status)
                    && self.printed[index] != report.status
                {
                    self.printed[index] = report.status;
                    print_step(&gpu.plan, step, report.status, style);
                }
                index += 1;
            }
        }
    }
}

/// `None` for a step that has no result.
fn result_style(status: StepStatus) -> Option<Style> {
    match status {
        StepStatus::Done => Some(GOOD),
        StepStatus::Failed | StepStatus::Undone => Some(WARNING),
        StepStatus::Waiting | StepStatus::Running | StepStatus::NotTried => None,
    }
}

fn print_step(plan: &GpuPlan, step: &Step, status: StepStatus, style: Style) {
    remark(format_args!(
        "{style}{} {:6}{style:#} {}: {}",
        status.symbol(),
        status.label(),
        plan.gpu,
        plan.describe(step)
    ));
}
