//! Wires the parts together for each command.

mod daemon;
mod demo;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use migdeck_shared::{Code, Problem};
use nix::sys::signal::{SigSet, Signal};

use crate::auth::{Auth, local};
use crate::cli::{self, Cli, Command, Done, Settings, output};
use crate::console::{Console, Engine, Remote};
use crate::driver::nvml::{Nvml, worker};
use crate::driver::{Driver, DriverError, ReadOnly};
use crate::holds::{Host, Surveyor};
use crate::store::Store;

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let [_, command, library, rest @ ..] = &arguments[..]
        && command == worker::COMMAND
    {
        return worker::run(library, rest == [worker::CHANGING]).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // Scripts written for mig-parted expect 1 of every failure.
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    let as_json = cli.json;
    let Err(failed) = run(cli) else { return ExitCode::SUCCESS };
    if as_json && !failed.json_is_written {
        output::json(&failed.problem);
    }
    output::error(&failed.problem);
    ExitCode::FAILURE
}

fn run(Cli { command, options, json }: Cli) -> Done {
    if let Command::Demo(demo) = &command {
        return Ok(demo::run(options, demo, json)?);
    }
    let settings = options.with_file()?;
    let store = Arc::new(Store::new(&settings.data_dir));
    match command {
        Command::Serve | Command::Demo(_) => {
            daemon::run(&settings, nvml_engine(&settings, store), daemon::Kind::Real, json)?
        }
        Command::Status => cli::status::run(console(&settings, store, false)?.as_ref(), json)?,
        Command::Apply(apply) => apply.run(console(&settings, store, !apply.change.dry_run)?.as_ref(), json)?,
        Command::LoginLink => {
            cli::access::login_link(&Auth::new(store.clone()), &daemon::origin(&store, &settings)?, json)?
        }
        Command::Token(token) => token.run(&Auth::new(store), json)?,
    }
    Ok(())
}

/// The running daemon, or else the same work in this process, on the same store and under the same locks.
fn console(settings: &Settings, store: Arc<Store>, changes: bool) -> Result<Box<dyn Console>, Problem> {
    if changes && settings.read_only {
        return Err(Problem {
            remedy: "Leave --read-only out, or use --dry-run to see the plan.".into(),
            ..DriverError::ReadOnly.into()
        });
    }
    match Remote::connect(&settings.data_dir) {
        Ok(Some(remote)) => return Ok(Box::new(remote)),
        // Anyone may look at what the driver shows them.
        Err(problem) if changes => return Err(problem),
        Ok(None) | Err(_) => {}
    }
    if demo::machine_directory(&settings.data_dir).exists() {
        let remedy = "Start it with `migdeck demo` and the same --data-dir.";
        return Err(Problem::new(
            Code::Unreachable,
            format!("{} belongs to a demo that is not running.", settings.data_dir.display()),
            remedy,
        ));
    }
    if changes {
        daemon::claim(&store, daemon::Kind::Real)?;
        // An operation in this process ends, as a daemon's would, even if the terminal goes or Ctrl-C is pressed.
        let engine = nvml_engine(settings, store);
        drain_on_signal(engine.clone())?;
        return Ok(Box::new(engine.console(local::this_user())));
    }
    Ok(Box::new(nvml_engine(settings, store).console(local::this_user())))
}

fn drain_on_signal(engine: Arc<Engine>) -> Result<(), Problem> {
    // Threads inherit the mask, so from here on these signals reach only the one that waits for them.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block().map_err(Problem::internal)?;
    std::thread::spawn(move || {
        let signal = signals.wait().unwrap_or(Signal::SIGTERM);
        if engine.is_applying() {
            output::remark("The running operation ends first.");
        }
        engine.drain();
        std::process::exit(128 + signal as i32);
    });
    Ok(())
}

fn nvml_engine(settings: &Settings, store: Arc<Store>) -> Arc<Engine> {
    engine(settings, Box::new(Nvml::new(settings.nvml_lib.clone())), Host::name(), store)
}

fn engine(settings: &Settings, driver: Box<dyn Driver>, node: String, store: Arc<Store>) -> Arc<Engine> {
    let driver: Arc<dyn Driver> = if settings.read_only { Arc::new(ReadOnly(driver)) } else { driver.into() };
    let surveyor =
        Surveyor { host: Host::new(&settings.host_root), node, trust_process_list: settings.trust_process_list };
    Engine::new(driver, surveyor, store, crate::api::BUILD)
}
