//! `migdeck doctor --bundle`: one archive for a bug report.
//!
//! Every field in it is picked by name. No record is copied whole, so a field that is added to a
//! record later can't bring a secret, a user's name or a command line into the bundle.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use migdeck_shared::api::{AuditQuery, Entry, EntryKind, GpuProgress, Outcome};
use migdeck_shared::{Code, Gpu, HoldAt, Node, Problem};
use serde_json::{Value, json};

use super::Doctor;
use super::findings::Findings;
use crate::clock::now_ms;
use crate::config::Settings;
use crate::host::Host;
use crate::node::driver::{Card, Driver, DriverResult, Session, System};

const ARCHIVE_DIRECTORY: &str = "migdeck-bundle";
const MAX_ENTRIES_PER_KIND: u32 = 50;
const INCLUDED_KINDS: [EntryKind; 6] = [
    EntryKind::Operation,
    EntryKind::ModeChange,
    EntryKind::Refusal,
    EntryKind::Recovery,
    EntryKind::OutsideChange,
    EntryKind::Xid,
];

/// The codes whose messages come from the driver. Other messages can name people and their work.
const DRIVER_CODES: [Code; 11] = [
    Code::Driver,
    Code::DriverNotLoaded,
    Code::DriverTooOld,
    Code::VersionMismatch,
    Code::GpuLost,
    Code::Blocked,
    Code::Timeout,
    Code::ReadBackDiffers,
    Code::DoesNotFit,
    Code::NeedsReset,
    Code::NeedsReboot,
];

/// Writes the bundle to a new file, as a .tar.gz archive.
pub fn write(
    path: &Path,
    doctor: &Doctor<'_>,
    node: &Node,
    findings: &Findings,
) -> Result<(), Problem> {
    let checks = findings.0.iter().map(
        |finding| json!({"check": finding.check, "level": finding.level, "code": finding.code}),
    );
    let files = [
        ("versions.json", versions(node)),
        ("configuration.json", configuration(doctor.settings)),
        ("checks.json", checks.collect()),
        ("gpus.json", node.gpus.iter().map(gpu_state).collect()),
        ("driver.json", driver_report(doctor, node)),
        ("operations.json", recent_operations(doctor)),
    ];
    write_archive(path, &files, now_ms()).map_err(|cause| {
        Problem::bad_request(
            format!(
                "The bundle {} could not be written: {cause}.",
                path.display()
            ),
            "Name a new file, in a directory that you can write and that has room.",
        )
        .caused_by(cause)
    })
}

/// Leaves no partial file behind.
fn write_archive(path: &Path, files: &[(&str, Value)], now_ms: u64) -> io::Result<()> {
    let bytes = archive(files, now_ms)?;
    let written = File::create_new(path)?.write_all(&bytes);
    if written.is_err()
        && let Err(error) = std::fs::remove_file(path)
    {
        tracing::warn!(%error, "An incomplete bundle could not be removed");
    }
    written
}

fn archive(files: &[(&str, Value)], now_ms: u64) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, value) in files {
        let text = crate::json::pretty(value) + "\n";
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(now_ms / 1000);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(
            &mut header,
            format!("{ARCHIVE_DIRECTORY}/{name}"),
            text.as_bytes(),
        )?;
    }
    archive.into_inner()?.finish()
}

fn versions(node: &Node) -> Value {
    let host = Host::new(Path::new("/"));
    let system = host.field("etc/os-release", "PRETTY_NAME=");
    json!({
        "migdeck": env!("CARGO_PKG_VERSION"),
        "store_format": crate::store::FORMAT_VERSION,
        "architecture": std::env::consts::ARCH,
        "kernel": host.field("proc/sys/kernel/osrelease", ""),
        "system": system.map(|name| name.replace('"', "")),
        "driver": node.driver_version,
        "simulated": node.simulated,
    })
}

/// Any text setting, even a path, can contain a name or a secret. The bundle says only that it is
/// set.
fn configuration(settings: &Settings) -> Value {
    let text = settings
        .config_file
        .as_deref()
        .and_then(|path| crate::user_files::read_text(path).ok());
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
    let holds: Value = gpu.all_holds().iter().map(redacted_hold).collect();
    let cordon = gpu
        .cordon
        .as_ref()
        .map(|cordon| json!({"at_ms": cordon.at_ms, "recovery": cordon.recovery}));
    json!({
        "index": gpu.id.index,
        "uuid": gpu.id.uuid,
        "name": gpu.id.name,
        "layout": gpu.shape().to_string(),
        "last_applied": gpu.wanted.as_ref().map(ToString::to_string),
        "holds": holds,
        "read_only": gpu.read_only,
        "on_demand": gpu.on_demand,
        "restores": gpu.restores,
        "cordon": cordon,
        "xids": gpu.xids,
        "problem": gpu.problem.as_ref().map(redacted_problem),
    })
}

fn redacted_hold(held: &HoldAt) -> Value {
    json!({"place": held.place, "compute": held.compute, "state": held.hold.state()})
}

/// A problem's code, and its message only if that comes from the driver.
fn redacted_problem(problem: &Problem) -> Value {
    let message = DRIVER_CODES
        .contains(&problem.code)
        .then_some(&problem.message);
    json!({"code": problem.code, "message": message})
}

/// The driver's raw answers, or the reason why it was not asked.
fn driver_report(doctor: &Doctor<'_>, node: &Node) -> Value {
    if node
        .problems
        .iter()
        .any(|problem| problem.code == Code::Paused)
    {
        return json!({"skipped": "migdeck is paused, and must not open the driver"});
    }
    let Some(driver) = doctor.driver else {
        return json!({"skipped": "the daemon is a demo"});
    };
    let host = Host::new(&doctor.settings.host_root);
    value_or_problem(driver_answers(driver, &host))
}

fn driver_answers(driver: &dyn Driver, host: &Host) -> DriverResult<Value> {
    let session = driver.open()?;
    let system = session.system()?;
    let gpus: Value = (0..system.gpu_count)
        .map(|index| value_or_problem(gpu_answers(session.as_ref(), &system, index, host)))
        .collect();
    Ok(json!({"system": system, "gpus": gpus}))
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
    let mut gpu_capabilities: Vec<_> = capabilities
        .iter()
        .filter(|(_, file)| Some(file.gpu_minor) == identity.minor)
        .collect();
    gpu_capabilities.sort();
    let minors = gpu_capabilities
        .iter()
        .map(|(minor, file)| json!({"minor": minor, "gi": file.instance, "ci": file.compute}));
    Ok(json!({
        "identity": identity,
        "mig": reading.mig,
        "profiles": value_or_problem(session.profiles(index).map(|profiles| json!(profiles))),
        "instances": value_or_problem(reading.instances.map(|instances| json!(instances))),
        "processes": value_or_problem(reading.processes.map(|processes| json!(processes))),
        "vm_count": value_or_problem(reading.vms.map(|vms| json!(vms.len()))),
        "telemetry": reading.telemetry,
        "recovery_action": reading.recovery_action,
        "capability_minors": minors.collect::<Value>(),
    }))
}

fn value_or_problem(answer: DriverResult<Value>) -> Value {
    answer.unwrap_or_else(|error| json!({"problem": redacted_problem(&error.into())}))
}

fn recent_operations(doctor: &Doctor<'_>) -> Value {
    // Reading the audit log would create a store where there is none.
    if !doctor.store.exists() {
        return json!([]);
    }
    let mut entries = Vec::new();
    for kind in INCLUDED_KINDS {
        let query = AuditQuery {
            kind: Some(kind),
            limit: Some(MAX_ENTRIES_PER_KIND),
            ..AuditQuery::default()
        };
        match doctor.service.audit(&query) {
            Ok(page) => entries.extend(page.entries),
            Err(problem) => return json!({"problem": redacted_problem(&problem)}),
        }
    }
    entries.sort_by_key(|entry| entry.id);
    entries.iter().map(redacted_entry).collect()
}

fn redacted_entry(entry: &Entry) -> Value {
    // A refusal can quote its caller or name a pod. A partial change names whatever kept it from
    // being undone.
    let may_name_people = entry.kind == EntryKind::Refusal
        || matches!(entry.outcome, Some(Outcome::Refused | Outcome::Partial));
    let problem = match &entry.problem {
        None => Value::Null,
        Some(problem) if may_name_people => json!({"code": problem.code}),
        Some(problem) => redacted_problem(problem),
    };
    json!({
        "id": entry.id,
        "at_ms": entry.at_ms,
        "kind": entry.kind,
        "channel": entry.actor.channel,
        "gpu": entry.gpu.as_ref().map(|gpu| gpu.index),
        "outcome": entry.outcome,
        "problem": problem,
        "change": entry.change.as_ref().map(redacted_change),
    })
}

fn redacted_change(change: &GpuProgress) -> Value {
    let plan = &change.plan;
    let steps: Value = plan
        .steps
        .iter()
        .zip(&change.steps)
        .map(|(step, report)| json!({"step": plan.describe(step), "report": report}))
        .collect();
    json!({
        "before": plan.before.to_string(),
        "wanted": plan.after.to_string(),
        "result": change.result.as_ref().map(ToString::to_string),
        "steps": steps,
    })
}
