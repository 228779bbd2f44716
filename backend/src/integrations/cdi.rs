//! The container toolkit refreshes its CDI specs when the driver changes, but not when instances do. Until they are
//! refreshed, Docker and Podman don't know the new ones.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use migdeck_shared::api::{Channel, Operation};
use migdeck_shared::{Code, Problem};

use crate::node::executor::{Guard, GuardContext};

use crate::host::command;

const UNIT: &str = "nvidia-cdi-refresh.service";
const UNIT_DIRECTORIES: [&str; 3] = [
    "etc/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];
/// The unit writes the first.
const SPECS: [&str; 3] = [
    "var/run/cdi/nvidia.yaml",
    "etc/cdi/nvidia.yaml",
    "etc/cdi/nvidia.json",
];
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Cdi;

impl Guard for Cdi {
    fn after(&self, around: &GuardContext<'_>, operation: &Operation) -> Vec<Problem> {
        let host = &around.resolver.host;
        if !operation.has_touched_devices() {
            return Vec::new();
        }
        let run = |name: &str, arguments: &[&str]| {
            let how = command::output(
                Command::new(host.program(name)?).args(arguments),
                COMMAND_TIMEOUT,
            )
            .err()?;
            let remedy = format!(
                "Until `{name} {}` works, containers may not find the new instances.",
                arguments.join(" ")
            );
            Some(Problem::new(
                Code::Hook,
                format!("The CDI specs were not refreshed: {name} {how}."),
                remedy,
            ))
        };
        let (mut problems, mut specs) = (Vec::new(), Vec::from(SPECS.map(|spec| host.path(spec))));
        let has_unit = host.path("run/systemd/system").exists()
            && UNIT_DIRECTORIES
                .iter()
                .any(|directory| host.path(directory).join(UNIT).is_file());
        let volatile = specs.remove(0);
        specs.retain(|spec: &PathBuf| spec.exists());
        if has_unit {
            // The unit may start five times in ten seconds, and this clears that count.
            run("systemctl", &["reset-failed", UNIT]);
            // At boot the unit is waiting for migdeck.
            let is_boot = operation.actor.channel == Channel::Boot;
            problems.extend(run(
                "systemctl",
                if is_boot {
                    &["restart", "--no-block", UNIT]
                } else {
                    &["restart", UNIT]
                },
            ));
        } else if specs.is_empty() || volatile.exists() {
            specs.push(volatile);
        }
        if !specs.is_empty() && host.program("nvidia-ctk").is_some() {
            // This makes the new instances' device nodes, which a spec must name.
            run("nvidia-smi", &["-L"]);
            problems.extend(specs.iter().filter_map(|spec| {
                run(
                    "nvidia-ctk",
                    &["cdi", "generate", &format!("--output={}", spec.display())],
                )
            }));
        }
        problems
    }
}
