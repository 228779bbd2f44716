//! `apply` and `restore`, with their hooks.

use std::path::Path;

use migdeck_shared::api::{Action, GpuProgress, GpuRequest, Operation, Outcome, StepStatus};
use migdeck_shared::{Code, Gpu, Mode, Problem};

use super::{Apply, Changing, Context, Restore, given, required};
use crate::cli::output::warn;
use crate::cli::{Done, change, interrupt, this_node};
use crate::input;
use crate::integrations::Hooks;
use crate::integrations::mig_parted::{Checkpoint, HooksFile, Scope};
use crate::service::Service;

/// The requests for these GPUs, and the warnings.
type Wishes<'a> = &'a dyn Fn(&[Gpu], Scope) -> Result<(Vec<GpuRequest>, Vec<String>), Problem>;

struct Run<'a> {
    context: &'a Context<'a>,
    changing: &'a Changing,
    wishes: Wishes<'a>,
    /// The command's own flags, which hooks get as variables.
    flags: Vec<(&'static str, String)>,
    may_leave_pending: bool,
    success: &'static str,
}

fn text(value: &Option<String>) -> String {
    value.clone().unwrap_or_default()
}

impl Apply {
    pub(super) fn run(&self, context: &Context<'_>) -> Done {
        let (config, may_leave_pending) = (
            self.selection.read("apply", context)?,
            self.skip_reset == Some(true),
        );
        let flags = vec![
            ("MIG_PARTED_CONFIG_FILE", text(&self.selection.config_file)),
            (
                "MIG_PARTED_SELECTED_CONFIG",
                text(&self.selection.selected_config),
            ),
            ("MIG_PARTED_SKIP_RESET", may_leave_pending.to_string()),
        ];
        let (wishes, success): (Wishes<'_>, _) = (
            &|gpus, scope| config.requests(gpus, scope),
            "MIG configuration applied successfully",
        );
        Run {
            context,
            changing: &self.changing,
            wishes,
            flags,
            may_leave_pending,
            success,
        }
        .run()
    }
}

impl Restore {
    pub(super) fn run(&self, context: &Context<'_>) -> Done {
        let path = required(
            &self.file.checkpoint_file,
            "checkpoint-file",
            "restore",
            context,
        )?;
        let checkpoint = Checkpoint::parse(&input::name(path), &input::read_text(path)?)?;
        let flags = vec![(
            "MIG_PARTED_CHECKPOINT_FILE",
            text(&self.file.checkpoint_file),
        )];
        let wishes: Wishes<'_> = &|gpus, scope| Ok((checkpoint.requests(gpus, scope)?, Vec::new()));
        Run {
            context,
            changing: &self.changing,
            wishes,
            flags,
            may_leave_pending: false,
            success: "MIG configuration restored successfully",
        }
        .run()
    }
}

impl Run<'_> {
    fn run(&self) -> Done {
        let (options, as_json, hooks) =
            (&self.changing.options, self.context.as_json, self.hooks()?);
        let service = (self.context.service)(!options.dry_run)?;
        let service = service.as_ref();
        let (requests, is_first_half) = self.requests(service, false)?;
        if options.when_idle {
            if is_first_half || !hooks.hooks.is_empty() {
                let remedy = "Set hooks in the daemon's configuration. On a driver that lists no profiles while MIG is off, queue the mode with -m first.";
                return Err(Problem::bad_request("The daemon can't do all of this later: it runs no hook that a client names, and plans only with known profiles.", remedy).into());
            }
            return Ok(change::queue(service, requests, options, as_json)?);
        }
        if options.dry_run {
            if is_first_half {
                warn(
                    "This driver lists no profiles while MIG is off, so for such a GPU only the mode can be shown.",
                );
            }
            change::show_dry_run(&change::plan(service, requests, options)?, as_json);
            return Ok(());
        }

        // Another command's apply-exit would start again what this one needs stopped. Only root can take the turn.
        let _turn =
            (!hooks.hooks.is_empty()).then(|| self.context.resolver.host.lock("command-hooks"));
        let _put_off = (!hooks.hooks.is_empty()).then(interrupt::put_off);
        let mut is_half_done = is_first_half;
        let applied = self
            .recorded(service, hooks.start(&self.context.resolver))
            .and_then(|()| {
                let operation = self.apply(service, requests, &hooks)?;
                match is_first_half && operation.outcome == Some(Outcome::Applied) {
                    true => {
                        is_half_done = false;
                        self.apply(service, self.requests(service, true)?.0, &hooks)
                    }
                    false => Ok(operation),
                }
            });
        let mut late = hooks.exit();
        let failure = applied.as_ref().map_or_else(
            |problem| Some(problem.clone()),
            |operation| {
                if is_half_done {
                    change::failure(operation)
                } else {
                    self.failure(operation)
                }
            },
        );
        let failure = failure.or_else(|| {
            late.pop().map(|problem| Problem {
                message: format!("{} The change itself was applied.", problem.message),
                ..problem
            })
        });
        late.iter().for_each(warn);
        change::report(&applied?, failure, as_json, self.success)
    }

    fn hooks(&self) -> Result<Hooks, Problem> {
        let file = given(&self.changing.hooks_file)
            .map(Path::new)
            .map(HooksFile::read)
            .transpose()?
            .unwrap_or_default();
        file.warnings.iter().for_each(warn);
        let common = [
            ("MIG_PARTED_HOOKS_FILE", text(&self.changing.hooks_file)),
            (
                "MIG_PARTED_MODE_CHANGE_ONLY",
                (self.changing.mode.scope() == Scope::Modes).to_string(),
            ),
        ];
        Ok(Hooks {
            hooks: file.hooks,
            variables: [&self.flags[..], &common].concat(),
            limit: self.context.hook_timeout,
            shows_output: self.context.debug,
            may_go_on: interrupt::check,
        })
    }

    /// Older drivers list profiles only once MIG is on. Then the first half only turns it on, where that is so.
    fn requests(
        &self,
        service: &dyn Service,
        is_second_half: bool,
    ) -> Result<(Vec<GpuRequest>, bool), Problem> {
        let (gpus, scope) = (this_node(service)?.gpus, self.changing.mode.scope());
        let is_blind = |request: &GpuRequest| {
            let unlisted = gpus
                .iter()
                .filter(|gpu| gpu.board.is_none() && gpu.mode() == Some(Mode::Off));
            request.mode == Some(Mode::On)
                && unlisted
                    .into_iter()
                    .any(|gpu| request.gpu.selects(gpu.id.index, &gpu.id.uuid))
        };
        let (mut modes, warnings) = self.recorded(service, (self.wishes)(&gpus, Scope::Modes))?;
        warnings.iter().filter(|_| !is_second_half).for_each(warn);
        if modes.is_empty() {
            warn("The file selects no GPU with MIG here. Check it against `migdeck status`.");
        }
        modes.retain(is_blind);
        if modes.is_empty() || is_second_half || scope == Scope::Modes {
            Ok((
                self.recorded(service, (self.wishes)(&gpus, scope))?.0,
                false,
            ))
        } else {
            // The others are planned with it, so that one refusal keeps all of them untouched. A checkpoint takes all or none.
            let others: Vec<Gpu> = gpus
                .iter()
                .filter(|gpu| {
                    modes
                        .iter()
                        .all(|blind| !blind.gpu.selects(gpu.id.index, &gpu.id.uuid))
                })
                .cloned()
                .collect();
            let known = match (self.wishes)(&others, scope) {
                Err(problem) if problem.code == Code::NotFound => Vec::new(),
                known => self.recorded(service, known)?.0,
            };
            Ok(([modes, known].concat(), true))
        }
    }

    fn apply(
        &self,
        service: &dyn Service,
        requests: Vec<GpuRequest>,
        hooks: &Hooks,
    ) -> Result<Operation, Problem> {
        let plan = change::plan(service, requests, &self.changing.options)?;
        interrupt::check()?;
        self.recorded(
            service,
            hooks.prepare(plan.gpus.iter(), &self.context.resolver),
        )?;
        interrupt::check()?;
        change::apply(service, &plan, &self.changing.options, self.context.as_json)
    }

    /// The file is read and the hooks run here, as the caller, so the audit log must be told of a refusal that they cause.
    fn recorded<T>(&self, service: &dyn Service, result: Result<T, Problem>) -> Result<T, Problem> {
        if let (Err(problem), false) = (&result, self.changing.options.dry_run) {
            let action = Action::GiveUp {
                code: problem.code,
                cause: problem.message.clone(),
                reason: self.changing.options.reason.clone(),
            };
            service.act(&action).unwrap_or_else(warn);
        }
        result
    }

    fn failure(&self, operation: &Operation) -> Option<Problem> {
        let is_only_pending = |gpu: &GpuProgress| {
            gpu.problem
                .as_ref()
                .is_none_or(|problem| matches!(problem.code, Code::NeedsReset | Code::NeedsReboot))
                && gpu
                    .steps
                    .iter()
                    .all(|step| step.status != StepStatus::NotTried)
        };
        if self.may_leave_pending && operation.gpus.iter().all(is_only_pending) {
            operation
                .gpus
                .iter()
                .filter_map(|gpu| Some(gpu.problem.clone()?.about(&gpu.plan.gpu)))
                .for_each(warn);
            return None;
        }
        change::failure(operation)
    }
}
