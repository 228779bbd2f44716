//! Wires the parts together for each command.

mod background;
mod cluster;
mod daemon;
mod demo;
mod logging;
mod plugs;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use migdeck_shared::{Code, Problem};

use crate::auth::{Admin, Auth, People, accounts};
use crate::cli::audit::Audit;
use crate::cli::doctor::Doctor;
use crate::cli::parted::{Context, compat};
use crate::cli::{self, Cli, Command, Done, interrupt, output};
use crate::client::DaemonClient;
use crate::config::Settings;
use crate::host::Host;
use crate::integrations::{Cdi, ConfiguredHooks};
use crate::integrations::{Containers, Slurm};
use crate::node::driver::nvml::{Nvml, stop_all_workers, worker};
use crate::node::driver::{Driver, DriverError, Manage, Managed, ReadOnly};
use crate::node::executor::Guard;
use crate::node::holds::{HoldResolver, HoldSource};
use crate::service::{Engine, Service};
use crate::store::Store;

/// How long a command waits for the lock of an unfinished operation, which may be one that is still running.
const RECOVERY_LOCK_TIMEOUT: std::time::Duration = std::time::Duration::from_millis(200);

/// A GPU that hangs is worth a bug report too, so a bundle waits less long for a call than a change does.
const BUNDLE_CALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let [_, command, library, rest @ ..] = &arguments[..]
        && command == worker::COMMAND
    {
        return worker::run(library, rest == [worker::CHANGING])
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if arguments
        .get(1)
        .is_some_and(|command| command == crate::probe::WORKER_COMMAND)
    {
        return crate::probe::work(arguments.get(2).map(AsRef::as_ref));
    }
    if arguments
        .get(1)
        .is_some_and(|command| command == crate::selftest::JOB_COMMAND)
    {
        return crate::selftest::run_job();
    }
    if let [_, command, program, rest @ ..] = &arguments[..]
        && command == cli::run::STARTER
    {
        return cli::run::start(program, rest);
    }
    let cli = match Cli::try_parse_from(if compat::is_worn() {
        compat::translate(arguments)
    } else {
        arguments
    }) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // Scripts written for mig-parted expect 1 of every failure.
            return if error.use_stderr() {
                ExitCode::FAILURE
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    let as_json = cli.json;
    let done = run(cli);
    stop_all_workers();
    let Err(failed) = done else {
        return ExitCode::SUCCESS;
    };
    if as_json && !failed.json_is_written {
        output::json(&failed.problem);
    }
    if compat::is_worn() {
        compat::fatal(&failed.problem)
    } else {
        output::error(&failed.problem)
    }
    ExitCode::FAILURE
}

fn run(
    Cli {
        command,
        options,
        json,
        debug,
    }: Cli,
) -> Done {
    let command = match command {
        Command::Demo(demo) => return Ok(demo::run(options, &demo, json)?),
        Command::Agent(flags) => return Ok(cluster::agent(options, *flags, json)?),
        Command::Hub(flags) => return Ok(cluster::hub(options, *flags, json)?),
        Command::Serve(flags) => {
            let (settings, file) = options.with_file()?;
            let (serving, store) = (
                flags.over(file, settings.behind_proxy)?,
                Arc::new(Store::new(&settings.data_dir)),
            );
            return Ok(daemon::run(
                &settings,
                serving,
                engine(
                    &settings,
                    Box::new(Nvml::new(settings.nvml_lib.clone())),
                    Host::name(),
                    store,
                ),
                daemon::Kind::Real,
                daemon::Additions::default(),
                json,
            )?);
        }
        Command::Completion { shell } => {
            return Ok(cli::manual::completion(shell, compat::name())?);
        }
        Command::Man => return Ok(cli::manual::man()?),
        other => other,
    };
    let (settings, _) = options.with_file()?;
    logging::to_syslog(&settings.host_root);
    let store = Arc::new(Store::new(&settings.data_dir));
    let done = run_once(command, &settings, store.clone(), json, debug == Some(true));
    store.close();
    done
}

fn run_once(
    command: Command,
    settings: &Settings,
    store: Arc<Store>,
    json: bool,
    debug: bool,
) -> Done {
    let auth = Auth::new(store.clone(), Vec::new(), None);
    match command {
        Command::Serve(_)
        | Command::Agent(_)
        | Command::Hub(_)
        | Command::Demo(_)
        | Command::Completion { .. }
        | Command::Man => Err(Problem::internal("this command needs no store"))?,
        Command::Status => cli::status::run(
            service(settings, store.clone(), false)?.as_ref(),
            &store,
            json,
        )?,
        Command::Parted(command) => command.run(&Context {
            service: &|changes| service(settings, store.clone(), changes),
            is_unfinished: &|| {
                store.exists() && store.unfinished().is_ok_and(|open| !open.is_empty())
            },
            resolver: resolver(settings, Host::name(), store.clone()),
            hook_timeout: settings.hook_timeout,
            debug,
            as_json: json,
        })?,
        Command::Gpu(command) if command.works_read_only() => {
            command.run(leasing(settings, store)?.as_ref(), json)?
        }
        Command::Gpu(command) => {
            command.run(service(settings, store, command.changes())?.as_ref(), json)?
        }
        Command::Leases(command) => {
            let service = if command.only_reads() {
                service(settings, store.clone(), false)?
            } else {
                leasing(settings, store.clone())?
            };
            if let Some(code) = command.run(service.as_ref(), settings.read_only, json)? {
                store.close();
                stop_all_workers();
                std::process::exit(code);
            }
        }
        Command::Probe(probing) => probing.run(leasing(settings, store)?.as_ref(), json)?,
        Command::Pause | Command::Resume => {
            let idle = || {
                Problem::new(
                    Code::Unreachable,
                    "No daemon is running, so migdeck has nothing to pause or resume.",
                    "If one is, give its --data-dir.",
                )
            };
            cli::gpu::pause(
                &DaemonClient::connect(&settings.data_dir)?.ok_or_else(idle)?,
                matches!(command, Command::Pause),
                json,
            )?;
        }
        Command::Health => {
            let silent = || {
                Problem::new(
                    Code::Unreachable,
                    format!("No daemon answers in {}.", settings.data_dir.display()),
                    "Start one, or give its --data-dir.",
                )
            };
            DaemonClient::connect(&settings.data_dir)?
                .ok_or_else(silent)?
                .state()?;
            if json {
                output::json(&serde_json::json!({"healthy": true}))
            } else {
                output::say("The daemon answers.")
            }
        }
        Command::Recover => {
            if settings.read_only {
                return Err(cli::recover::read_only().into());
            }
            cli::recover::run(&engine_beside_daemon(settings, store)?, json)?
        }
        Command::Doctor { bundle } => {
            let service = service(settings, store.clone(), false)?;
            let driver = ReadOnly(Box::new(Nvml {
                deadline: BUNDLE_CALL_TIMEOUT,
                ..Nvml::new(settings.nvml_lib.clone())
            }));
            let is_demo = demo::machine_directory(&settings.data_dir).exists();
            let driver: Option<&dyn Driver> = if is_demo { None } else { Some(&driver) };
            Doctor {
                service: service.as_ref(),
                settings,
                store: &store,
                driver,
            }
            .run(bundle.as_deref(), json)?
        }
        Command::Selftest(options) => {
            if settings.read_only {
                return Err(cli::selftest::read_only().into());
            }
            let daemon = DaemonClient::connect(&settings.data_dir)?;
            let engine = engine_beside_daemon(settings, store)?;
            close_leftovers(&engine);
            options.run(
                &engine,
                daemon.as_ref().map(|daemon| daemon as &dyn Service),
                json,
            )?
        }
        Command::LoginLink => {
            cli::access::login_link(&auth, &daemon::page_url(&store, settings)?, json)?
        }
        Command::Token(token) => token.clone().run(
            people(
                settings,
                &auth,
                &store,
                matches!(token, cli::access::Token::Create { .. }),
            )?
            .as_ref(),
            json,
        )?,
        Command::User(user) => user.clone().run(
            people(
                settings,
                &auth,
                &store,
                matches!(user, cli::access::User::Add { .. }),
            )?
            .as_ref(),
            json,
        )?,
        Command::Audit(audit) => match *audit {
            Audit::Verify { against } => cli::integrity::verify(&store, against.as_deref(), json)?,
            Audit::Read(reading) => match daemon_for_strangers(settings, &store)? {
                Some(remote) => reading.run(&remote, json)?,
                None => {
                    store.must_exist()?;
                    reading.run(
                        &nvml_engine(settings, store).service(accounts::this_user()),
                        json,
                    )?
                }
            },
        },
        Command::NewStore => cli::new_store::run(&store, json)?,
        Command::Backup { file } => cli::integrity::back_up(&store, &file, json)?,
    }
    Ok(())
}

/// Whoever can write the store works on it directly, so root gets in even if the daemon hangs. Others ask the daemon.
fn daemon_for_strangers(
    settings: &Settings,
    store: &Store,
) -> Result<Option<DaemonClient>, Problem> {
    let is_ours = nix::unistd::access(&store.path(), nix::unistd::AccessFlags::W_OK).is_ok();
    if is_ours {
        Ok(None)
    } else {
        DaemonClient::connect(&settings.data_dir)
    }
}

fn people<'a>(
    settings: &Settings,
    auth: &'a Auth,
    store: &Store,
    may_create: bool,
) -> Result<Box<dyn People + 'a>, Problem> {
    if !may_create {
        store.must_exist()?;
    }
    Ok(match daemon_for_strangers(settings, store)? {
        Some(remote) => Box::new(remote),
        None => Box::new(Admin {
            auth,
            actor: accounts::this_user(),
        }),
    })
}

/// The running daemon, or else the same work in this process, on the same store and under the same locks.
fn service(
    settings: &Settings,
    store: Arc<Store>,
    changes: bool,
) -> Result<Box<dyn Service>, Problem> {
    if changes {
        refuse_read_only(settings)?;
    }
    reach(settings, store, changes)
}

/// Cordons, adoptions, leases on what exists, seats and MPS alter no GPU, so they work read-only too.
fn leasing(settings: &Settings, store: Arc<Store>) -> Result<Box<dyn Service>, Problem> {
    reach(settings, store, true)
}

fn reach(
    settings: &Settings,
    store: Arc<Store>,
    changes: bool,
) -> Result<Box<dyn Service>, Problem> {
    match DaemonClient::connect(&settings.data_dir) {
        Ok(Some(remote)) => {
            return interrupt::listen(|| ())
                .map(|()| Box::new(remote.limited_to(settings.manage.clone())) as _);
        }
        // Anyone may look at what the driver shows them.
        Err(problem) if changes => return Err(problem),
        Ok(None) | Err(_) => {}
    }
    if demo::machine_directory(&settings.data_dir).exists() {
        let remedy = "Start it with `migdeck demo` and the same --data-dir.";
        return Err(Problem::new(
            Code::Unreachable,
            format!(
                "{} belongs to a demo that is not running.",
                settings.data_dir.display()
            ),
            remedy,
        ));
    }
    if !changes {
        return Ok(Box::new(
            nvml_engine(settings, store).service(accounts::this_user()),
        ));
    }
    let engine = changing_engine(settings, store, Plugs::default())?;
    close_leftovers(&engine);
    Ok(Box::new(engine.service(accounts::this_user())))
}

/// What a crash left open is closed first, so that a change starts from a settled GPU.
fn close_leftovers(engine: &Engine) {
    for operation in engine
        .executor
        .recover(RECOVERY_LOCK_TIMEOUT)
        .unwrap_or_default()
    {
        output::remark(cli::recover::describe(&operation));
    }
}

/// For the commands that work in this process even while a daemon runs.
fn engine_beside_daemon(settings: &Settings, store: Arc<Store>) -> Result<Arc<Engine>, Problem> {
    let engine = changing_engine(settings, store, cluster::kubelet_if_running(settings)?)?;
    if let Ok(Some(daemon)) = DaemonClient::connect(&settings.data_dir) {
        cli::recover::require_pause_for_open_selftest(&engine, &daemon)?;
    }
    Ok(engine)
}

fn refuse_read_only(settings: &Settings) -> Result<(), Problem> {
    match settings.read_only {
        true => Err(Problem {
            remedy: "Leave --read-only and --manage none out, or use --dry-run to see the plan."
                .into(),
            ..DriverError::ReadOnly.into()
        }),
        false => Ok(()),
    }
}

/// An operation in this process ends, as a daemon's would, even if the terminal goes or Ctrl-C is pressed.
fn changing_engine(
    settings: &Settings,
    store: Arc<Store>,
    plugs: Plugs,
) -> Result<Arc<Engine>, Problem> {
    daemon::claim(&store, daemon::Kind::Real)?;
    let engine = engine_with(
        settings,
        one_shot_driver(settings),
        Host::name(),
        store,
        plugs,
    );
    let running = engine.clone();
    interrupt::listen(move || {
        if running.is_applying() {
            output::remark("The running operation ends first.");
        }
        running.drain();
        stop_all_workers();
    })?;
    Ok(engine)
}

/// The engine of a command that runs without a daemon.
fn nvml_engine(settings: &Settings, store: Arc<Store>) -> Arc<Engine> {
    engine(settings, one_shot_driver(settings), Host::name(), store)
}

fn one_shot_driver(settings: &Settings) -> Box<dyn Driver> {
    Box::new(Nvml {
        measures_utilisation: false,
        ..Nvml::new(settings.nvml_lib.clone())
    })
}

/// Plugs the sources of holds and the guards into an engine.
pub fn engine(
    settings: &Settings,
    driver: Box<dyn Driver>,
    node: String,
    store: Arc<Store>,
) -> Arc<Engine> {
    engine_with(settings, driver, node, store, Plugs::default())
}

/// What an agent adds.
#[derive(Default)]
struct Plugs {
    source: Option<Box<dyn HoldSource>>,
    guard: Option<Box<dyn Guard>>,
}

fn engine_with(
    settings: &Settings,
    driver: Box<dyn Driver>,
    node: String,
    store: Arc<Store>,
    plugs: Plugs,
) -> Arc<Engine> {
    let driver: Arc<dyn Driver> = match &settings.manage {
        _ if settings.read_only => Arc::new(ReadOnly(driver)),
        Manage::All => driver.into(),
        some => Arc::new(Managed {
            driver,
            manage: some.clone(),
        }),
    };
    let mut guards: Vec<Box<dyn Guard>> = vec![Box::new(Slurm::new(settings.slurm_conf.clone()))];
    guards.extend(plugs.guard);
    guards.extend(
        settings
            .hooks
            .clone()
            .map(|file| Box::new(ConfiguredHooks::new(file, settings.hook_timeout)) as _),
    );
    // Afterwards the last goes first, so what the hooks start again finds fresh specs.
    guards.extend(settings.cdi_refresh.then(|| Box::new(Cdi) as _));
    let mut resolver = resolver(settings, node, store.clone());
    resolver.sources.extend(plugs.source);
    Engine::new(driver, resolver, guards, store, crate::api::BUILD)
}

fn resolver(settings: &Settings, node: String, store: Arc<Store>) -> HoldResolver {
    let sources: Vec<Box<dyn HoldSource>> = vec![
        Box::new(plugs::Stored(store, settings.on_demand.clone())),
        Box::new(Containers::default()),
    ];
    HoldResolver {
        sources,
        host: Host::new(&settings.host_root),
        node,
        trust_process_list: settings.trust_process_list,
    }
}
