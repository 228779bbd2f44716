//! `migdeck selftest`: tries everything that migdeck would ever ask of the driver on one idle GPU, and compares each
//! answer with what migdeck predicted.

mod board;
mod cases;
mod instance_checks;
mod job;
mod job_checks;
mod mode_checks;
mod report;

use std::collections::HashMap;

use migdeck_shared::api::{Actor, Operation, Outcome};
use migdeck_shared::cordon::recovery_reason;
use migdeck_shared::{Code, Gpu, Problem, Profile, Xid};

pub use board::{is_report, load as load_board};
pub use job::{COMMAND as JOB_COMMAND, run as run_job};
pub use report::{Check, Question, Report, Verdict};

use crate::clock::now_ms;
use crate::node::driver::Event;
use crate::node::executor::{Executor, SelftestGpu};

/// Whoever watches the test.
pub trait Progress {
    /// A check begins, with `done` of `total` behind it. An error stops the test, and the GPU is put back.
    fn begin(&self, name: &str, done: usize, total: usize) -> Result<(), Problem>;

    fn end(&self, check: &Check);

    /// The checks are over, and the GPU is being put back.
    fn restore(&self);
}

pub struct Selftest<'a> {
    /// As the user was shown it.
    pub gpu: &'a Gpu,
    /// Whether the test may change MIG mode.
    pub with_mode: bool,
    pub simulated: bool,
    pub progress: &'a dyn Progress,
}

/// Why a check did not pass.
enum Stop {
    Surprise(String),
    Skipped(String),
    /// The whole test can't go on.
    Abort(Problem),
}

impl From<Problem> for Stop {
    /// A refusal or a wrong read-back is the driver's doing, and says nothing of people. Anything else ends the test.
    fn from(problem: Problem) -> Self {
        match problem.code {
            Code::Driver | Code::DoesNotFit | Code::InUse | Code::ReadBackDiffers => {
                Self::Surprise(problem.message)
            }
            _ => Self::Abort(problem),
        }
    }
}

fn expect(is_as_predicted: bool, surprise: impl FnOnce() -> String) -> Result<(), Stop> {
    if is_as_predicted {
        Ok(())
    } else {
        Err(Stop::Surprise(surprise()))
    }
}

/// The test while it has the GPU.
struct Run<'r, 'a, 'b> {
    trial: &'r mut SelftestGpu<'a, 'b>,
    report: &'r mut Report,
    progress: &'r dyn Progress,
    /// The profile that each MIG UUID was first seen for.
    uuids: HashMap<String, String>,
    /// The driver's own table while MIG was off, if the test has seen that.
    profiles_while_off: Option<Vec<Profile>>,
}

impl Selftest<'_> {
    pub fn run(&self, executor: &Executor, actor: Actor) -> Result<(Report, Operation), Problem> {
        let mut report = Report {
            format: report::FORMAT,
            migdeck_version: env!("CARGO_PKG_VERSION"),
            model: self.gpu.id.name.clone(),
            simulated: self.simulated,
            started_at_ms: now_ms(),
            ..Report::default()
        };
        let operation = executor.run_selftest(self.gpu, self.with_mode, actor, |trial| {
            report.driver_version = trial.card().driver_version.clone();
            let progress = self.progress;
            let mut run = Run {
                trial,
                report: &mut report,
                progress,
                uuids: HashMap::new(),
                profiles_while_off: None,
            };
            let result = run.all_checks(self.with_mode);
            progress.restore();
            report.completed = result.is_ok();
            result.map(|()| report.summary())
        })?;
        report.restored = operation.outcome != Some(Outcome::Partial);
        report.passed = operation.outcome == Some(Outcome::Applied) && report.surprises() == 0;
        Ok((report, operation))
    }
}

impl Run<'_, '_, '_> {
    fn all_checks(&mut self, with_mode: bool) -> Result<(), Problem> {
        if with_mode {
            self.check_mode()?;
        } else {
            self.record(
                mode_checks::NAME,
                Err(Stop::Skipped("It takes --mode.".into())),
            )?;
        }
        let empty = self.trial.gpu().clone();
        let Some(board) = &empty.board else {
            return Err(Problem::internal("the driver lists no profiles"));
        };
        self.report.board = board::describe(
            self.trial.card(),
            empty.telemetry.memory.map(|memory| memory.total_mib),
        );
        self.compare_tables(board);

        // The first call starts the listening.
        self.trial.events()?;
        let cases = cases::all(&empty, board);
        let depth = self.trial.depth();
        for (done, case) in cases.iter().enumerate() {
            let name = case.name(board);
            self.progress.begin(&name, done, cases.len())?;
            let result = self.check_case(case, &empty);
            // A destroy that fails leaves the GPU in no state for the next check.
            let undone = self.trial.undo_to(depth);
            self.record(&name, result.and(undone.clone().map_err(Stop::from)))?;
            undone?;
        }
        let errors = self.check_no_errors();
        self.record("Raise no hardware error", errors)
    }

    fn check_no_errors(&mut self) -> Result<(), Stop> {
        let mut errors = Vec::new();
        for event in self.trial.events()? {
            if let Event::Xid { code, .. } = event {
                errors.push(format!(
                    "The driver reported {}.",
                    Xid {
                        code,
                        at_ms: now_ms(),
                        place: None
                    }
                ));
            }
        }
        self.trial.read()?;
        errors.extend(
            self.trial
                .gpu()
                .recovery
                .map(|recovery| format!("{}.", recovery_reason(recovery))),
        );
        expect(errors.is_empty(), || errors.join(" "))
    }

    fn record(&mut self, name: &str, result: Result<(), Stop>) -> Result<(), Problem> {
        let verdict = match result {
            Ok(()) => Verdict::Passed,
            Err(Stop::Surprise(what)) => Verdict::Surprise(what),
            Err(Stop::Skipped(why)) => Verdict::Skipped(why),
            Err(Stop::Abort(problem)) => return Err(problem),
        };
        let check = Check {
            name: name.to_owned(),
            verdict,
        };
        self.progress.end(&check);
        self.report.checks.push(check);
        Ok(())
    }
}
