//! The program's entry point, and the start and shutdown of each kind of daemon.

mod agent;
mod background;
mod daemon;
mod demo;
mod greeting;
mod hub;
mod logging;
mod socket;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use migdeck_shared::Problem;

use crate::cli::parted::compat;
use crate::cli::{self, Cli, Command, Context, Done, Failed, output};
use crate::config::purpose::Purpose;
use crate::config::{DaemonOptions, Options};
use crate::node::driver::nvml::{Nvml, stop_all_workers, worker};
use crate::store::Store;
use crate::{error_chain, probe, selftest};
use daemon::Daemon;

pub fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    if let Some(code) = run_as_child(&arguments) {
        return code;
    }
    if compat::is_worn() {
        arguments = compat::translate(arguments);
    }
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => return cli::report_usage_error(&error),
    };
    let as_json = cli.json;
    let result = run(cli);
    stop_all_workers();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failed) => {
            report_failure(&failed, as_json);
            ExitCode::FAILURE
        }
    }
}

/// migdeck starts its own binary with hidden commands for its child processes. Returns `None` if this
/// process is not one of those.
fn run_as_child(arguments: &[OsString]) -> Option<ExitCode> {
    let [_, command, rest @ ..] = arguments else {
        return None;
    };
    match (command.to_str()?, rest) {
        (worker::COMMAND, [library, rest @ ..]) => {
            match worker::run(library, rest == [worker::CHANGING]) {
                Ok(()) => Some(ExitCode::SUCCESS),
                Err(_) => Some(ExitCode::FAILURE),
            }
        }
        (probe::WORKER_COMMAND, rest) => Some(probe::work(rest.first().map(AsRef::as_ref))),
        (selftest::JOB_COMMAND, _) => Some(selftest::run_job()),
        (cli::run::STARTER, [program, rest @ ..]) => Some(cli::run::start(program, rest)),
        _ => None,
    }
}

fn run(
    Cli {
        command,
        options,
        json,
        debug,
    }: Cli,
) -> Done {
    match command {
        Command::Serve(flags) => serve(options, *flags, json)?,
        Command::Demo(flags) => demo::run(options, &flags, json)?,
        Command::Agent(flags) => agent::run(options, *flags, json)?,
        Command::Hub(flags) => hub::run(options, *flags, json)?,
        Command::Completion { shell } => cli::manual::completion(shell, compat::name())?,
        Command::Man => cli::manual::man()?,
        command => {
            let (settings, _) = options.with_file()?;
            logging::for_command(&settings);
            let store = Arc::new(Store::new(&settings.data_dir));
            let context = Context {
                settings,
                store,
                as_json: json,
                debug: debug == Some(true),
            };
            let result = cli::dispatch::run(command, &context);
            context.store.close();
            result?;
        }
    }
    Ok(())
}

/// `migdeck serve`.
fn serve(options: Options, flags: DaemonOptions, as_json: bool) -> Result<(), Problem> {
    let (settings, file) = options.with_file()?;
    let daemon_settings = flags.over(file, settings.behind_proxy)?;
    let daemon = Daemon::new(settings, daemon_settings, Purpose::RealGpus, as_json)?;
    let driver = Nvml::new(daemon.settings.nvml_lib.clone());
    let node = daemon.node_builder(Box::new(driver)).build(&daemon.tasks);
    daemon.serve_node(&node, |_, _| Ok(()))
}

fn report_failure(
    Failed {
        problem,
        json_is_written,
    }: &Failed,
    as_json: bool,
) {
    tracing::debug!(code = ?problem.code, error = error_chain::describe(problem), "The command failed");
    if as_json && !json_is_written {
        output::json(problem);
    }
    if compat::is_worn() {
        compat::fatal(problem);
    } else {
        output::error(problem);
    }
}
