//! `migdeck selftest`: checking that the GPU can be tested, asking, showing progress, and writing the report.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use migdeck_shared::api::{Operation, Outcome};
use migdeck_shared::{Code, Gpu, Mode, Problem, planner, text};
use tempfile::NamedTempFile;

use super::context::close_interrupted_operations;
use super::grid::{DIM, GOOD, WARNING};
use super::output::{json, remark, say, warn};
use super::{Context, Done, Failed, change, interrupt, recover};
use crate::auth::accounts;
use crate::node::driver::{Card, DriverError};
use crate::node::executor::Executor;
use crate::node::holds::Clients;
use crate::selftest::{Check, Progress, Report, Selftest, Verdict, is_report};
use crate::service::Service;

#[derive(Args, Clone, Debug)]
pub struct SelftestOptions {
    /// The GPU's index or UUID. Nothing may hold it or any of its instances
    #[arg(long, value_name = "N")]
    gpu: String,
    /// Start without asking
    #[arg(long)]
    yes: bool,
    /// Also change MIG mode, and change it back. A GPU with MIG off needs this
    #[arg(long)]
    mode: bool,
    /// Where the report goes [default: migdeck-selftest-gpuN.json]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

fn read_only() -> Problem {
    Problem::new(
        Code::ReadOnly,
        "The self-test changes the GPU, and migdeck is read-only. Nothing was changed.",
        "To allow it for one GPU, run it with `--read-only=false --manage N`. A daemon can stay read-only meanwhile.",
    )
}

impl SelftestOptions {
    /// It runs in this process, also beside a `daemon`, which may well be read-only.
    pub fn run(&self, context: &Context) -> Done {
        if context.settings.read_only {
            return Err(read_only().into());
        }
        let as_json = context.as_json;
        let daemon = context.daemon()?;
        let daemon = daemon.as_ref().map(|daemon| daemon as &dyn Service);
        let parts = context.node_beside_daemon()?;
        close_interrupted_operations(&parts);
        let executor = &*parts.executor;
        let node = super::this_node(&parts.services.for_actor(accounts::this_user()))?;
        let found = super::find_gpu(&node, &self.gpu)?;
        executor.may_change(&found.id)?;
        executor.require_no_operation(&[&found.id])?;
        let (card, gpu) = executor.read(&[&found.id])?.remove(0);
        self.check_gpu(executor, &card, &gpu)
            .map_err(|problem| problem.about(&gpu.id))?;
        if let Some(daemon) = daemon {
            self.check_daemon(daemon, &card, &gpu)?;
        }
        let path = self
            .report
            .clone()
            .unwrap_or_else(|| unused_report_name(gpu.id.index));
        // A report that can't be written is found out before the test, and not after it.
        drop(report_draft(&path)?);
        remark(self.announcement(&card, &gpu));
        gpu.cordon_notice()
            .iter()
            .for_each(|notice| warn(&notice.message));
        if !self.yes {
            confirm()?;
            // The question may have stood for a long time.
            daemon
                .iter()
                .try_for_each(|daemon| self.check_daemon(*daemon, &card, &gpu))?;
        }

        let _uninterrupted = interrupt::put_off();
        let progress = Bar::new();
        let selftest = Selftest {
            gpu: &gpu,
            with_mode: self.mode,
            simulated: node.simulated,
            progress: &progress,
        };
        let (report, operation) = selftest.run(executor, accounts::this_user())?;
        progress.0.finish_and_clear();
        conclude(&report, &operation, &path, as_json)
    }

    fn check_gpu(&self, executor: &Executor, card: &Card, gpu: &Gpu) -> Result<(), Problem> {
        let Some(mode) = gpu.mode() else {
            return Err(planner::no_mig(gpu));
        };
        require_idle(gpu)?;
        if let Some(notice) = gpu.needed_recovery().or(gpu.pending_notice()) {
            return Err(notice);
        }
        if mode == Mode::Off && !self.mode {
            let remedy = "Add --mode, and the self-test turns it on and then off again.";
            return Err(Problem::new(Code::MigOff, "MIG is off.", remedy));
        }
        if !self.mode {
            return Ok(());
        }
        let host = executor.host();
        if !host.may_change_mode() {
            return Err(DriverError::no_privilege_for_mode());
        }
        if card.identity.resets_for_mode_change() && !gpu.can_reset {
            let remedy = "Turn MIG on with `migdeck gpu N mode on`, reboot, and run the self-test without --mode.";
            return Err(Problem::new(
                Code::NeedsReboot,
                "Each change of its mode takes a reboot.",
                remedy,
            ));
        }
        Clients { host, card, gpu }
            .expected_to_block_mode()
            .map_or(Ok(()), Err)
    }

    /// An agent knows more of the pods than this process does. And any daemon has the driver open.
    fn check_daemon(&self, daemon: &dyn Service, card: &Card, gpu: &Gpu) -> Result<(), Problem> {
        if recover::is_paused(daemon)? {
            return Ok(());
        }
        if let Some(seen) = daemon
            .state()?
            .gpus()
            .find(|seen| seen.id.uuid == gpu.id.uuid)
        {
            require_idle(seen).map_err(|problem| problem.about(&gpu.id))?;
        }
        if self.mode && card.identity.resets_for_mode_change() {
            return Err(Problem::new(
                Code::InUse,
                format!(
                    "Changing the mode resets {}, which the running daemon would block.",
                    gpu.id
                ),
                "Run `migdeck pause` before the self-test, and `migdeck resume` after it.",
            ));
        }
        Ok(())
    }

    fn announcement(&self, card: &Card, gpu: &Gpu) -> String {
        let mut steps = Vec::new();
        if !gpu.instances.is_empty() {
            let count = text::count(gpu.instances.len(), "idle instance");
            steps.push(format!(
                "destroy its {count}, whose MIG UUIDs may be other ones afterwards"
            ));
        }
        if self.mode {
            let resets = if card.identity.resets_for_mode_change() {
                ", which resets it each time"
            } else {
                ""
            };
            steps.push(format!("change its MIG mode and change it back{resets}"));
        }
        steps
            .push("create and destroy every profile at every placement, and try the splits".into());
        steps.push("run a small CUDA job, if CUDA is there".into());
        steps.push(format!("put it back as it is now: {}", gpu.shape()));
        let steps: String = steps.iter().map(|step| format!("  - {step}\n")).collect();
        format!(
            "On {} ({}), the self-test will:\n{steps}It takes a few minutes, and touches no other GPU. Start no work on this one meanwhile.",
            gpu.id,
            text::plain(gpu.id.model())
        )
    }
}

fn require_idle(gpu: &Gpu) -> Result<(), Problem> {
    let Some(held) = gpu.all_holds().into_iter().next() else {
        return Ok(());
    };
    let subject = held.place.map_or_else(
        || "It".into(),
        |place| text::place(gpu.board.as_ref(), &place),
    );
    let remedy =
        "The self-test needs a GPU that nothing holds. Wait until it is idle, or choose another.";
    Err(Problem::new(
        Code::Held,
        format!("{subject} {}.", held.hold.predicate()),
        remedy,
    ))
}

fn confirm() -> Result<(), Problem> {
    let _ = write!(std::io::stderr(), "Start? [y/N] ");
    let answer = std::io::stdin()
        .lines()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    Err(Problem::new(
        Code::NotApplied,
        "The self-test was not started.",
        "Answer y, or pass --yes.",
    ))
}

fn conclude(report: &Report, operation: &Operation, path: &Path, as_json: bool) -> Done {
    operation
        .gpus
        .iter()
        .flat_map(|gpu| &gpu.afterwards)
        .for_each(warn);
    let failure = change::failure(operation);
    if operation.outcome == Some(Outcome::Refused) {
        return failure.map_or(Ok(()), |problem| Err(problem.into()));
    }
    if as_json {
        json(report);
    } else {
        say("Recorded about this card and driver. Neither answer is a failure.");
        for (question, answer) in &report.observations {
            say(format_args!(
                "  {DIM}{}: {}{DIM:#}",
                question.words(),
                if *answer { "yes" } else { "no" }
            ));
        }
        let standing = if report.restored {
            "The GPU is back as it was."
        } else {
            "The GPU is NOT back as it was."
        };
        say(format_args!("{}. {standing}", report.summary()));
    }
    let failed = |problem| Failed {
        problem,
        json_is_written: as_json,
    };
    write_report(report, path).map_err(failed)?;
    remark(format_args!("The report is in {}.", path.display()));
    match failure {
        Some(problem) if !report.restored => {
            let index = operation.gpus[0].plan.gpu.index;
            let remedy = format!(
                "{} `migdeck gpu {index} return` then puts the GPU back.",
                problem.remedy
            );
            Err(failed(Problem { remedy, ..problem }))
        }
        Some(problem) => Err(failed(problem.about("The self-test stopped early"))),
        None if report.passed => {
            remark(format_args!(
                "{GOOD}Passed:{GOOD:#} the driver did everything as migdeck predicted."
            ));
            Ok(())
        }
        None => Err(failed(Problem::new(
            Code::ReadBackDiffers,
            "The driver did not do everything as migdeck predicted.",
            "Keep this GPU read-only for now, and attach the report to a bug report.",
        ))),
    }
}

/// An earlier report may show a failure that does not come again, so it is kept.
fn unused_report_name(index: u32) -> PathBuf {
    let mut path = PathBuf::from(format!("migdeck-selftest-gpu{index}.json"));
    let mut number = 1;
    while path.exists() {
        number += 1;
        path = format!("migdeck-selftest-gpu{index}-{number}.json").into();
    }
    path
}

fn report_draft(path: &Path) -> Result<NamedTempFile, Problem> {
    let may_replace = |existing: std::fs::Metadata| {
        existing.is_file() && (existing.len() == 0 || is_report(path))
    };
    if !path.symlink_metadata().map_or(true, may_replace) {
        return Err(unwritable(path, "it exists, and is not an earlier report"));
    }
    let directory = std::path::absolute(path)
        .map_err(|cause| unwritable(path, cause))?
        .with_file_name("");
    let draft = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o644))
        .tempfile_in(directory);
    draft.map_err(|cause| unwritable(path, cause.kind()))
}

fn write_report(report: &Report, path: &Path) -> Result<(), Problem> {
    let mut draft = report_draft(path)?;
    writeln!(draft, "{}", crate::json::pretty(report)).map_err(|cause| unwritable(path, cause))?;
    draft
        .persist(path)
        .map(drop)
        .map_err(|cause| unwritable(path, cause.error))
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Problem {
    let remedy = "With --report, name a new file in a directory that you can write.";
    Problem::bad_request(
        format!("The report {} can't be written: {cause}.", path.display()),
        remedy,
    )
}

/// On standard error, and only if that is a terminal. Checks that did not pass are printed in any case.
struct Bar(ProgressBar);

impl Bar {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed:>3}  {wide_msg}");
        let bar =
            ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self(bar.with_message("Emptying the GPU"))
    }
}

impl Progress for Bar {
    fn begin(&self, name: &str, done: usize, total: usize) -> Result<(), Problem> {
        self.0.set_length(total as u64);
        self.0.set_position(done as u64);
        self.0.set_message(text::plain(name));
        interrupt::check()
    }

    fn end(&self, Check { name, verdict }: &Check) {
        let line = match verdict {
            Verdict::Passed => return,
            Verdict::Surprise(what) => {
                format!(
                    "{WARNING}✕ surprise{WARNING:#} {}",
                    text::plain(&format!("{name}: {what}"))
                )
            }
            Verdict::Skipped(why) => format!(
                "{DIM}– skipped  {}{DIM:#}",
                text::plain(&format!("{name}: {why}"))
            ),
        };
        self.0.suspend(|| remark(line));
    }

    fn restore(&self) {
        self.0.set_message("Putting the GPU back");
    }
}
