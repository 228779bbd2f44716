//! Running hooks: those of the configuration around every operation, and those of `-k` around one command.

use std::any::Any;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use migdeck_shared::api::Operation;
use migdeck_shared::{Code, GpuPlan, Problem, text};
use parking_lot::Mutex;

use crate::host::Host;
use crate::host::command;
use crate::integrations::mig_parted::{Hook, HooksFile, Stage};
use crate::json;
use crate::node::executor::{Guard, GuardContext};
use crate::node::holds::HoldResolver;

pub struct Hooks {
    pub hooks: Vec<Hook>,
    /// With a hook's own, which they override, these are its whole environment.
    pub variables: Vec<(&'static str, String)>,
    pub limit: Duration,
    pub shows_output: bool,
    /// Asked before each hook but those of apply-exit.
    pub may_go_on: fn() -> Result<(), Problem>,
}

impl Hooks {
    pub fn start(&self, resolver: &HoldResolver) -> Result<(), Problem> {
        self.before(Stage::Start, resolver)
    }

    pub fn prepare<'a>(
        &self,
        plans: impl Iterator<Item = &'a GpuPlan> + Clone,
        resolver: &HoldResolver,
    ) -> Result<(), Problem> {
        let steps = plans.flat_map(|plan| &plan.steps);
        let stages = [(Stage::BeforeMode, true), (Stage::BeforeConfig, false)].into_iter();
        stages
            .filter(|(_, of_mode)| steps.clone().any(|step| step.concerns_mode() == *of_mode))
            .try_for_each(|(stage, _)| self.before(stage, resolver))
    }

    /// Each may have something to start again, so one that fails doesn't keep the others from running.
    pub fn exit(&self) -> Vec<Problem> {
        self.of(Stage::Exit)
            .filter_map(|hook| {
                self.run(
                    hook,
                    "Check that what the earlier hooks stopped is running again.",
                )
                .err()
            })
            .collect()
    }

    fn of(&self, stage: Stage) -> impl Iterator<Item = &Hook> {
        self.hooks.iter().filter(move |hook| hook.stage == stage)
    }

    /// A source that has stopped reports no holds, and that would pass for idle.
    fn before(&self, stage: Stage, resolver: &HoldResolver) -> Result<(), Problem> {
        self.of(stage).try_for_each(|hook| {
            (self.may_go_on)()?;
            let mut sources = resolver.running_sources();
            self.run(hook, "Mend the hook, or raise --hook-timeout if it needs longer, and try again.")?;
            let still = resolver.running_sources();
            sources.retain(|source| !still.contains(source));
            let message = format!(
                "The {} hook {} stopped {}, which migdeck asks what is held.",
                stage.label(),
                hook.command,
                text::list(&sources, "and")
            );
            let remedy = "Take that out of the hook: migdeck leaves held instances alone, so it need not be stopped.";
            if sources.is_empty() { Ok(()) } else { Err(Problem::new(Code::Hook, message, remedy)) }
        })
    }

    fn run(&self, hook: &Hook, remedy: &str) -> Result<(), Problem> {
        let mut command = Command::new(
            command::find(&hook.command).unwrap_or_else(|| hook.command.clone().into()),
        );
        command
            .args(&hook.arguments)
            .env_clear()
            .envs(hook.variables.iter().cloned())
            .envs(self.variables.iter().cloned());
        hook.directory
            .iter()
            .for_each(|directory| _ = command.current_dir(directory));
        let ended = match self.shows_output {
            true => command::run(
                command.stdin(Stdio::null()).stdout(std::io::stderr()),
                self.limit,
            ),
            false => command::output(&mut command, self.limit).map(drop),
        };
        let place = hook
            .directory
            .as_ref()
            .map(|directory| format!(" in {directory}"))
            .unwrap_or_default();
        ended.map_err(|how| {
            Problem::new(
                Code::Hook,
                format!(
                    "The {} hook {}{place} {how}.",
                    hook.stage.label(),
                    hook.command
                ),
                remedy,
            )
        })
    }
}

/// The file is read for each operation, so an edit needs no restart.
pub struct ConfiguredHooks {
    file: PathBuf,
    limit: Duration,
    /// What the running operation began with, so that it gets its apply-exit whatever becomes of the file.
    begun: Mutex<Option<Vec<Hook>>>,
}

impl ConfiguredHooks {
    pub fn new(file: PathBuf, limit: Duration) -> Self {
        Self {
            file,
            limit,
            begun: Mutex::default(),
        }
    }

    fn around(&self, operation: &Operation) -> Result<Hooks, Problem> {
        let read = || {
            HooksFile::read(&self.file)
                .map(|file| file.hooks)
                .map_err(|problem| Problem {
                    code: Code::Hook,
                    ..problem
                })
        };
        let hooks = self.begun.lock().take().map_or_else(read, Ok)?;
        let variables = [
            ("MIGDECK_OPERATION", Some(operation.id.to_string())),
            ("MIGDECK_ACTOR", Some(text::plain(&operation.actor.name))),
            (
                "MIGDECK_CHANNEL",
                json::variant_name(operation.actor.channel),
            ),
            (
                "MIGDECK_GPUS",
                Some(
                    operation
                        .gpus
                        .iter()
                        .map(|gpu| gpu.plan.gpu.index.to_string())
                        .collect::<Vec<_>>()
                        .join(","),
                ),
            ),
            ("MIGDECK_OUTCOME", json::variant_name(operation.outcome)),
        ];
        let variables = variables
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
        Ok(Hooks {
            hooks,
            variables,
            limit: self.limit,
            shows_output: false,
            may_go_on: || Ok(()),
        })
    }
}

impl Guard for ConfiguredHooks {
    /// One operation's apply-exit would start again what another still needs stopped, so they take turns.
    fn turn(&self, host: &Host) -> Result<Box<dyn Any>, Problem> {
        Ok(Box::new(host.lock("hooks").map_err(Problem::internal)?))
    }

    fn before(
        &self,
        GuardContext { resolver, .. }: &GuardContext<'_>,
        operation: &Operation,
    ) -> Result<(), Problem> {
        let hooks = self.around(operation)?;
        *self.begun.lock() = Some(hooks.hooks.clone());
        hooks
            .start(resolver)
            .and_then(|()| hooks.prepare(operation.gpus.iter().map(|gpu| &gpu.plan), resolver))
    }

    fn after(&self, _: &GuardContext<'_>, operation: &Operation) -> Vec<Problem> {
        self.around(operation)
            .map_or_else(|problem| vec![problem], |hooks| hooks.exit())
    }
}
