//! A change drawn for reading: the grids before and after, and the steps. The review and the audit log share it.

use leptos::prelude::*;
use migdeck_shared::api::{Stage, StepReport, StepStatus};
use migdeck_shared::{
    Board, GpuPlan, Hold, HoldAt, Instance, Mode, Place, Shape, State, Step, text,
};

use super::{ProfileName, columns, span, span_of, state_label};

/// `after` is what the plan wants, or what was read back.
#[component]
pub fn BeforeAndAfter(plan: GpuPlan, after: Shape) -> impl IntoView {
    view! {
        <div class="grid grid-cols-1 items-center gap-x-3 gap-y-1.5 sm:grid-cols-[3rem_1fr]">
            {row("Before", &plan, &plan.before, &after, ("gone", "− Destroy"))}
            {row("After", &plan, &after, &plan.before, ("new", "+ Create"))}
        </div>
    }
}

fn row(
    title: &'static str,
    plan: &GpuPlan,
    shape: &Shape,
    other: &Shape,
    change: (&'static str, &'static str),
) -> impl IntoView + use<> {
    let label = |place: &Place| match other.layout.get(place) {
        Some(_) => held_label(&plan.holds, place),
        None => (change.0, change.1.to_owned()),
    };
    view! {
        <span class="text-xs text-dim" aria-hidden="true">
            {title}
        </span>
        {layout_grid(title, plan.board.as_ref(), shape, &label)}
    }
}

/// The tone and the words of an instance's state.
pub fn held_label(holds: &[HoldAt], place: &Place) -> (&'static str, String) {
    let state = State::of(
        holds
            .iter()
            .filter(|at| at.place.as_ref() == Some(place))
            .map(|at| &at.hold),
    );
    (state.label(), state_label(state))
}

/// `label` gives each instance's tone and its second line.
pub fn layout_grid(
    title: &str,
    board: Option<&Board>,
    shape: &Shape,
    label: &dyn Fn(&Place) -> (&'static str, String),
) -> impl IntoView + use<> {
    let grid = match board.filter(|_| shape.mig.is_some_and(|mig| mig.current == Mode::On)) {
        None => view! { <div class="slot min-h-8">{shape.to_string()}</div> }.into_any(),
        Some(board) => {
            let tile = |instance: &Instance| {
                let (tone, label) = label(&instance.place);
                let split = text::split_of(Some(board), instance)
                    .map(|split| view! { <span class="text-ink">{(!label.is_empty()).then_some(" · ")}{split}</span> });
                view! {
                    <div
                        class="tile z-1 text-xs sm:px-1.5"
                        data-tone=tone
                        style:grid-column=span_of(board, &instance.place)
                    >
                        <ProfileName name=instance.place.profile.clone() />
                        <span class="toned state">{label}{split}</span>
                    </div>
                }
            };
            view! {
                <div class="slices" style:grid-template-columns=columns(board.memory_slices())>
                    {(0..board.memory_slices())
                        .map(|slice| {
                            view! { <div class="slot min-h-8" style:grid-column=span(slice, 1) /> }
                        })
                        .collect_view()}
                    {shape.layout.instances().iter().map(tile).collect_view()}
                </div>
            }
            .into_any()
        }
    };
    view! {
        <div role="img" aria-label=format!("{title}: {shape}")>
            {grid}
        </div>
    }
}

/// Processes have the age that they had at `at_ms`.
#[component]
pub fn HoldList(board: Option<Board>, holds: Vec<HoldAt>, at_ms: u64) -> impl IntoView {
    let hold = |at: &HoldAt| {
        let on = at.place.as_ref().map_or("The whole GPU".into(), |place| {
            text::place(board.as_ref(), place)
        });
        let facts = match &at.hold {
            Hold::Process(process) => format!(" · {}", process.facts(at_ms).join(" · ")),
            _ => String::new(),
        };
        let state = at.hold.state();
        view! {
            <li>
                <span class="toned" data-tone=state.label()>
                    {format!("{} {on}", state.symbol())}
                </span>
                ": "
                {at.hold.title()}
                <span class="text-dim">{facts}</span>
            </li>
        }
    };
    view! {
        <p class="caption">"Running at the time"</p>
        {holds.is_empty().then(|| view! { <p class="text-dim">"Nothing."</p> })}
        <ul class="grid gap-1 wrap-anywhere">{holds.iter().map(hold).collect_view()}</ul>
    }
}

/// Without `reports` the steps have not begun, and are only numbered.
#[component]
pub fn Steps(
    plan: GpuPlan,
    #[prop(optional, into)] reports: Signal<Vec<StepReport>>,
) -> impl IntoView {
    let line = |(position, step): (usize, &Step)| {
        let report = Memo::new(move |_| reports.read().get(position).cloned());
        let status = move || {
            let report = report.get()?;
            let tone = match report.status {
                StepStatus::Done => "new",
                StepStatus::Running => "busy",
                StepStatus::Failed => "gone",
                StepStatus::Undone => "unknown",
                StepStatus::Waiting | StepStatus::NotTried => "idle",
            };
            let took = report
                .finished_at_ms
                .zip(report.started_at_ms)
                .map(|(end, start)| {
                    format!(" · {:.1} s", end.saturating_sub(start) as f64 / 1000.0)
                });
            Some(view! {
                <span class="toned shrink-0" data-tone=tone>
                    {format!("{} {}", report.status.symbol(), report.status.label())}
                    <span class="text-dim">{took}</span>
                </span>
            })
        };
        view! {
            <li class="flex gap-2 border-t border-line py-1.5 first:border-0">
                <span class="w-5 shrink-0 text-right font-mono text-dim" aria-hidden="true">
                    {format!("{}.", position + 1)}
                </span>
                <span class="grow">{plan.describe(step)}</span>
                {status}
            </li>
        }
    };
    view! {
        <ol class="mt-2" aria-label=format!("Steps on {}", plan.gpu)>
            {plan.steps.iter().enumerate().map(line).collect_view()}
        </ol>
    }
}

/// What is done around the steps on a Kubernetes node.
#[component]
pub fn Stages(stages: Vec<Stage>) -> impl IntoView {
    let line = |(n, stage): (usize, &Stage)| {
        let took = stages.get(n + 1).map(|next| {
            format!(
                " · {:.1} s",
                next.began_at_ms.saturating_sub(stage.began_at_ms) as f64 / 1000.0
            )
        });
        view! { <li>{stage.name.clone()}<span class="text-dim">{took}</span></li> }
    };
    let lines = stages.iter().enumerate().map(line).collect_view();
    (!stages.is_empty()).then(|| {
        view! {
            <p class="caption">"On the node"</p>
            <ol class="grid gap-1" aria-label="Stages">
                {lines}
            </ol>
        }
    })
}
