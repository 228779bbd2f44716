//! Runs each command that is not a daemon.

use std::path::Path;
use std::time::Duration;

use migdeck_shared::{Code, Problem};

use super::access::{self, Token, User};
use super::audit::Audit;
use super::context::{Access, Context};
use super::doctor::Doctor;
use super::leases::Leases;
use super::{Command, Done, gpu, integrity, new_store, output, parted, recover, status};
use crate::auth::{Admin, People, accounts};
use crate::clock::Clock;
use crate::host::Host;
use crate::node::driver::nvml::{Nvml, stop_all_workers};
use crate::node::driver::{Driver, ReadOnly};
use crate::service::Service;
use crate::wiring;

/// A GPU that hangs is worth a bug report too, so a bundle waits less long than a change does.
const BUNDLE_CALL_TIMEOUT: Duration = Duration::from_secs(15);

pub fn run(command: Command, context: &Context) -> Done {
    let store = &context.store;
    let as_json = context.as_json;
    match command {
        Command::Status => status::run(&*context.service(Access::Read)?, store, as_json)?,
        Command::Parted(command) => run_parted(&command, context)?,
        Command::Gpu(command) => {
            let access = if command.works_read_only() {
                Access::Write
            } else if command.changes() {
                Access::ChangeGpus
            } else {
                Access::Read
            };
            command.run(&*context.service(access)?, as_json)?;
        }
        Command::Leases(command) => run_leases(*command, context)?,
        Command::Probe(command) => command.run(&*context.service(Access::Write)?, as_json)?,
        Command::Pause => set_paused(true, context)?,
        Command::Resume => set_paused(false, context)?,
        Command::Health => health(context)?,
        Command::Recover => recover::run(context)?,
        Command::Doctor { bundle } => doctor(bundle.as_deref(), context)?,
        Command::Selftest(options) => options.run(context)?,
        Command::LoginLink => {
            let url = crate::config::page_url(store, &context.settings)?;
            access::login_link(&context.auth(), &url, as_json)?;
        }
        Command::Token(command) => {
            let may_create_store = matches!(command, Token::Create { .. });
            with_people(context, may_create_store, |people| {
                command.run(people, as_json)
            })?;
        }
        Command::User(command) => {
            let may_create_store = matches!(command, User::Add { .. });
            with_people(context, may_create_store, |people| {
                command.run(people, as_json)
            })?;
        }
        Command::Audit(command) => run_audit(*command, context)?,
        Command::NewStore => new_store::run(store, as_json)?,
        Command::Backup { file } => integrity::back_up(store, &file, as_json)?,
        Command::Serve(_)
        | Command::Agent(_)
        | Command::Hub(_)
        | Command::Demo(_)
        | Command::Completion { .. }
        | Command::Man => {
            return Err(Problem::internal("this command is run by `app`").into());
        }
    }
    Ok(())
}

fn run_parted(command: &parted::Parted, context: &Context) -> Done {
    let store = &context.store;
    command.run(&parted::Context {
        service: &|changes| {
            context.service(if changes {
                Access::ChangeGpus
            } else {
                Access::Read
            })
        },
        is_unfinished: &|| store.exists() && store.unfinished().is_ok_and(|open| !open.is_empty()),
        resolver: wiring::hold_resolver(
            &context.settings,
            Host::name(),
            store.clone(),
            Clock::default(),
        ),
        hook_timeout: context.settings.hook_timeout,
        debug: context.debug,
        as_json: context.as_json,
    })
}

fn run_leases(command: Leases, context: &Context) -> Done {
    let service = context.service(if command.only_reads() {
        Access::Read
    } else {
        Access::Write
    })?;
    // `migdeck run` exits with its command's code.
    if let Some(code) = command.run(&*service, context.settings.read_only, context.as_json)? {
        context.store.close();
        stop_all_workers();
        std::process::exit(code);
    }
    Ok(())
}

fn run_audit(command: Audit, context: &Context) -> Done {
    match command {
        Audit::Verify { against } => {
            integrity::verify(&context.store, against.as_deref(), context.as_json)?
        }
        Audit::Read(command) => match context.daemon_if_store_is_closed()? {
            Some(daemon) => command.run(&daemon, context.as_json)?,
            None => {
                context.store.must_exist()?;
                command.run(&*context.local_service()?, context.as_json)?;
            }
        },
    }
    Ok(())
}

fn set_paused(paused: bool, context: &Context) -> Result<(), Problem> {
    let Some(daemon) = context.daemon()? else {
        return Err(Problem::new(
            Code::Unreachable,
            "No daemon is running, so migdeck has nothing to pause or resume.",
            "If one is, give its --data-dir.",
        ));
    };
    gpu::pause(&daemon, paused, context.as_json)
}

fn health(context: &Context) -> Result<(), Problem> {
    let Some(daemon) = context.daemon()? else {
        return Err(Problem::new(
            Code::Unreachable,
            format!(
                "No daemon answers in {}.",
                context.settings.data_dir.display()
            ),
            "Start one, or give its --data-dir.",
        ));
    };
    daemon.state()?;
    if context.as_json {
        output::json(&serde_json::json!({"healthy": true}));
    } else {
        output::say("The daemon answers.");
    }
    Ok(())
}

fn doctor(bundle: Option<&Path>, context: &Context) -> Done {
    let service = context.service(Access::Read)?;
    let nvml = Nvml {
        deadline: BUNDLE_CALL_TIMEOUT,
        ..Nvml::new(context.settings.nvml_lib.clone())
    };
    let driver: &dyn Driver = &ReadOnly(Box::new(nvml));
    let doctor = Doctor {
        service: &*service,
        settings: &context.settings,
        store: &context.store,
        driver: (!context.is_demo()).then_some(driver),
    };
    doctor.run(bundle, context.as_json)
}

fn with_people(
    context: &Context,
    may_create_store: bool,
    work: impl FnOnce(&dyn People) -> Result<(), Problem>,
) -> Result<(), Problem> {
    if !may_create_store {
        context.store.must_exist()?;
    }
    match context.daemon_if_store_is_closed()? {
        Some(daemon) => work(&daemon),
        None => work(&Admin {
            auth: &context.auth(),
            actor: accounts::this_user(),
        }),
    }
}
