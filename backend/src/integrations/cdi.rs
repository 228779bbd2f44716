//! Refreshes the CDI specs after an operation.
//!
//! NVIDIA's container toolkit refreshes them when the driver changes, but not when instances do.
//! Until then, Docker and Podman don't know the new instances.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use migdeck_shared::api::{Channel, Operation};
use migdeck_shared::{Code, Problem};

use crate::host::{Host, command};
use crate::node::executor::{Guard, GuardContext};

/// The toolkit's systemd unit, which writes [`RUNTIME_SPEC`].
const UNIT: &str = "nvidia-cdi-refresh.service";
const UNIT_DIRECTORIES: [&str; 3] = [
    "etc/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];
const RUNTIME_SPEC: &str = "var/run/cdi/nvidia.yaml";
/// Specs that an administrator has generated. The unit does not refresh them.
const STATIC_SPECS: [&str; 2] = ["etc/cdi/nvidia.yaml", "etc/cdi/nvidia.json"];
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// The [`Guard`] that refreshes the specs.
pub struct Cdi;

impl Guard for Cdi {
    fn after(&self, context: &GuardContext<'_>, operation: &Operation) -> Vec<Problem> {
        let host = &context.resolver.host;
        if !operation.has_touched_devices() {
            return Vec::new();
        }
        let mut problems = Vec::new();
        let mut specs: Vec<PathBuf> = STATIC_SPECS
            .iter()
            .map(|spec| host.path(spec))
            .filter(|spec| spec.exists())
            .collect();
        let runtime_spec = host.path(RUNTIME_SPEC);
        if has_unit(host) {
            problems.extend(restart_unit(host, operation.actor.channel).err());
        } else if specs.is_empty() || runtime_spec.exists() {
            specs.push(runtime_spec);
        }
        problems.extend(generate_specs(host, &specs));
        problems
    }
}

fn has_unit(host: &Host) -> bool {
    let runs_systemd = host.path("run/systemd/system").exists();
    runs_systemd
        && UNIT_DIRECTORIES
            .iter()
            .any(|directory| host.path(directory).join(UNIT).is_file())
}

fn restart_unit(host: &Host, channel: Channel) -> Result<(), Problem> {
    // systemd lets the unit start five times in ten seconds. This resets that count.
    run_optional(host, "systemctl", &["reset-failed", UNIT]);
    if channel == Channel::Boot {
        // At boot the unit waits for migdeck, so migdeck must not wait for the unit.
        run(host, "systemctl", &["restart", "--no-block", UNIT])
    } else {
        run(host, "systemctl", &["restart", UNIT])
    }
}

fn generate_specs(host: &Host, specs: &[PathBuf]) -> Vec<Problem> {
    if specs.is_empty() || host.program("nvidia-ctk").is_none() {
        return Vec::new();
    }
    // This creates the device nodes of the new instances, which a spec must name.
    run_optional(host, "nvidia-smi", &["-L"]);
    let mut problems = Vec::new();
    for spec in specs {
        let output = format!("--output={}", spec.display());
        problems.extend(run(host, "nvidia-ctk", &["cdi", "generate", &output]).err());
    }
    problems
}

/// Runs a program if it is installed.
fn run(host: &Host, name: &str, arguments: &[&str]) -> Result<(), Problem> {
    let Some(program) = host.program(name) else {
        return Ok(());
    };
    let Err(failure) = command::output(Command::new(program).args(arguments), COMMAND_TIMEOUT)
    else {
        return Ok(());
    };
    let message = format!("The CDI specs were not refreshed: {name} {failure}.");
    let remedy = format!(
        "Until `{name} {}` works, containers may not find the new instances.",
        arguments.join(" ")
    );
    Err(Problem::new(Code::Hook, message, remedy))
}

/// Runs a program that only prepares for another. Its failure is logged and not reported.
fn run_optional(host: &Host, name: &str, arguments: &[&str]) {
    if let Err(problem) = run(host, name, arguments) {
        tracing::debug!(error = %problem.message, "A step before the CDI refresh failed");
    }
}
