//! `migdeck doctor --bundle`: one archive for a bug report.
//!
//! It is built from named fields only, never from whole records with parts taken out. So a field that is added to a
//! record later can't bring a secret, a user's name or a command line into it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use migdeck_shared::api::{AuditQuery, Entry, EntryKind, Outcome};
use migdeck_shared::{Code, Gpu, Node, Problem};
use serde_json::{Value, json};

use super::Doctor;
use super::findings::Findings;
use crate::clock::now_ms;
use crate::config::Settings;
use crate::host::Host;
use crate::node::driver::{Card, Driver, DriverResult, Session, System};

const DIRECTORY: &str = "migdeck-bundle";
const ENTRIES_OF_EACH_KIND: u32 = 50;
const KINDS: [EntryKind; 6] = [
    EntryKind::Operation,
    EntryKind::ModeChange,
    EntryKind::Refusal,
    EntryKind::Recovery,
    EntryKind::OutsideChange,
    EntryKind::Xid,
];

pub fn write(
    path: &Path,
    doctor: &Doctor<'_>,
    node: &Node,
    findings: &Findings,
) -> Result<(), Problem> {
    let host = Host::new(&doctor.settings.host_root);
    let is_paused = node
        .problems
        .iter()
        .any(|problem| problem.code == Code::Paused);
    let driver = match doctor.driver {
        _ if is_paused => json!({"skipped": "migdeck is paused, and must not open the driver"}),
        Some(driver) => driver_answers(driver, &host),
        None => json!({"skipped": "the daemon is a demo"}),
    };
    let checks = findings
        .0
        .iter()
        .map(|it| json!({"check": it.check, "level": it.level, "code": it.code}));
    let files = [
        ("versions.json", versions(node)),
        ("configuration.json", configuration(doctor.settings)),
        ("checks.json", checks.collect()),
        ("gpus.json", node.gpus.iter().map(gpu_state).collect()),
        ("driver.json", driver),
        ("operations.json", recent_operations(doctor)),
    ];
    let failed = |cause: io::Error| {
        let remedy = "Name a new file, in a directory that you can write and that has room.";
        Problem::bad_request(
            format!(
                "The bundle {} could not be written: {cause}.",
                path.display()
            ),
            remedy,
        )
    };
    let bytes = archive(&files).map_err(failed)?;
    let mut file = File::create_new(path).map_err(failed)?;
    file.write_all(&bytes)
        .inspect_err(|_| _ = std::fs::remove_file(path))
        .map_err(failed)
}

fn archive(files: &[(&str, Value)]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, value) in files {
        let text = crate::json::pretty(value) + "\n";
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(now_ms() / 1000);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, format!("{DIRECTORY}/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}

fn versions(node: &Node) -> Value {
    let host = Host::new(Path::new("/"));
    json!({
        "migdeck": env!("CARGO_PKG_VERSION"),
        "store_format": crate::store::FORMAT_VERSION,
        "architecture": std::env::consts::ARCH,
        "kernel": host.field("proc/sys/kernel/osrelease", ""),
        "system": host.field("etc/os-release", "PRETTY_NAME=").map(|name| name.replace('"', "")),
        "driver": node.driver_version,
        "simulated": node.simulated,
    })
}

/// Any text can hold a name or a secret, a path too. So of texts the bundle says only that they are set.
fn configuration(settings: &Settings) -> Value {
    let text = settings
        .config_file
        .as_deref()
        .and_then(|path| crate::input::read_text(path).ok());
    let table: toml::Table = text.and_then(|text| text.parse().ok()).unwrap_or_default();
    let shown = |value: toml::Value| match value {
        toml::Value::Boolean(value) => json!(value),
        toml::Value::Integer(value) => json!(value),
        _ => json!("(set)"),
    };
    json!({
        "this_command": {
            "read_only": settings.read_only,
            "manage": settings.manage.to_string(),
            "trust_process_list": settings.trust_process_list,
            "cdi_refresh": settings.cdi_refresh,
            "has_hooks": settings.hooks.is_some(),
            "hook_timeout_s": settings.hook_timeout.as_secs(),
            "has_host_root": settings.host_root != Path::new("/"),
            "listens_on_loopback": settings.listen.ip().is_loopback(),
            "behind_proxy": settings.behind_proxy,
        },
        "file": table.into_iter().map(|(key, value)| (key, shown(value))).collect::<Value>(),
    })
}

/// The GPU as migdeck understands it.
fn gpu_state(gpu: &Gpu) -> Value {
    let holds = gpu.all_holds();
    let holds = holds
        .iter()
        .map(|at| json!({"place": at.place, "compute": at.compute, "state": at.hold.state()}));
    json!({
        "index": gpu.id.index,
        "uuid": gpu.id.uuid,
        "name": gpu.id.name,
        "layout": gpu.shape().to_string(),
        "last_applied": gpu.wanted.as_ref().map(ToString::to_string),
        "holds": holds.collect::<Value>(),
        "read_only": gpu.read_only,
        "on_demand": gpu.on_demand,
        "restores": gpu.restores,
        "cordon": gpu.cordon.as_ref().map(|cordon| json!({"at_ms": cordon.at_ms, "recovery": cordon.recovery})),
        "xids": gpu.xids,
        "problem": gpu.problem.as_ref().map(driver_problem),
    })
}

/// The message is kept only for the codes that come from the driver. The others can name people and their work.
fn driver_problem(problem: &Problem) -> Value {
    use Code::*;
    let is_from_driver = matches!(
        problem.code,
        Driver
            | DriverNotLoaded
            | DriverTooOld
            | VersionMismatch
            | GpuLost
            | Blocked
            | Timeout
            | ReadBackDiffers
            | DoesNotFit
            | NeedsReset
            | NeedsReboot
    );
    json!({"code": problem.code, "message": is_from_driver.then_some(&problem.message)})
}

fn driver_answers(driver: &dyn Driver, host: &Host) -> Value {
    let answers = driver.open().and_then(|session| {
        let system = session.system()?;
        let gpus = (0..system.gpu_count)
            .map(|index| or_problem(gpu_answers(session.as_ref(), &system, index, host)));
        Ok(json!({"system": system, "gpus": gpus.collect::<Value>()}))
    });
    or_problem(answers)
}

fn gpu_answers(
    session: &dyn Session,
    system: &System,
    index: u32,
    host: &Host,
) -> DriverResult<Value> {
    let identity = session.identify(index)?;
    let reading = Card::new(session, system, identity.clone()).read(session)?;
    let capabilities = host.capabilities();
    let mut own: Vec<_> = capabilities
        .iter()
        .filter(|(_, file)| Some(file.gpu_minor) == identity.minor)
        .collect();
    own.sort();
    let minors = own
        .iter()
        .map(|(minor, file)| json!({"minor": minor, "gi": file.instance, "ci": file.compute}));
    Ok(json!({
        "identity": identity,
        "mig": reading.mig,
        "profiles": or_problem(session.profiles(index).map(|profiles| json!(profiles))),
        "instances": or_problem(reading.instances.map(|instances| json!(instances))),
        "processes": or_problem(reading.processes.map(|processes| json!(processes))),
        "vm_count": or_problem(reading.vms.map(|vms| json!(vms.len()))),
        "telemetry": reading.telemetry,
        "recovery_action": reading.recovery_action,
        "capability_minors": minors.collect::<Value>(),
    }))
}

fn or_problem(answer: DriverResult<Value>) -> Value {
    answer.unwrap_or_else(|error| json!({"problem": driver_problem(&error.into())}))
}

fn recent_operations(doctor: &Doctor<'_>) -> Value {
    let mut entries = Vec::new();
    // Reading the log would create a store where there is none.
    if doctor.store.exists() {
        for kind in KINDS {
            let query = AuditQuery {
                kind: Some(kind),
                limit: Some(ENTRIES_OF_EACH_KIND),
                ..AuditQuery::default()
            };
            match doctor.service.audit(&query) {
                Ok(page) => entries.extend(page.entries),
                Err(problem) => return json!({"problem": driver_problem(&problem)}),
            }
        }
    }
    entries.sort_by_key(|entry| entry.id);
    entries.iter().map(operation).collect()
}

fn operation(entry: &Entry) -> Value {
    // A refusal can quote its caller or name a pod, and a partial change names whatever kept it from being undone.
    let may_name_people = entry.kind == EntryKind::Refusal
        || matches!(entry.outcome, Some(Outcome::Refused | Outcome::Partial));
    let problem = |problem: &Problem| {
        if may_name_people {
            json!({"code": problem.code})
        } else {
            driver_problem(problem)
        }
    };
    let change = entry.change.as_ref().map(|change| {
        let steps = change.plan.steps.iter().zip(&change.steps);
        let steps = steps
            .map(|(step, report)| json!({"step": change.plan.describe(step), "report": report}));
        json!({
            "before": change.plan.before.to_string(),
            "wanted": change.plan.after.to_string(),
            "result": change.result.as_ref().map(ToString::to_string),
            "steps": steps.collect::<Value>(),
        })
    });
    json!({
        "id": entry.id,
        "at_ms": entry.at_ms,
        "kind": entry.kind,
        "channel": entry.actor.channel,
        "gpu": entry.gpu.as_ref().map(|gpu| gpu.index),
        "outcome": entry.outcome,
        "problem": entry.problem.as_ref().map(problem),
        "change": change,
    })
}
