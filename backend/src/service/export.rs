//! Exports of the audit log, of leases, of probes and of usage, as CSV or JSON Lines.

use migdeck_shared::api::{AuditQuery, Entry, GpuProgress, UsageReport};
use migdeck_shared::capacity::Lease;
use migdeck_shared::probe::{Measurement, Probe};
use migdeck_shared::{Hold, HoldAt, Problem, text};
use serde::Deserialize;

use super::Service;
use crate::store::MAX_PAGE_SIZE;
use crate::{clock, json};

// The format of an export of the audit log. A doc comment would show in the OpenAPI description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Jsonl,
    Csv,
}

/// A column's name, and the function that gives an entry's cell in it.
type AuditColumn = (&'static str, fn(&Entry) -> Option<String>);

/// Scripts rely on the order of the columns, so add new ones at the end.
const AUDIT_COLUMNS: &[AuditColumn] = &[
    ("id", |entry| Some(entry.id.to_string())),
    ("time", |entry| Some(clock::utc(entry.at_ms))),
    ("kind", |entry| Some(entry.kind_name())),
    ("outcome", |entry| json::variant_name(entry.outcome)),
    ("actor", |entry| Some(entry.actor.name.clone())),
    ("role", |entry| json::variant_name(entry.actor.role)),
    ("method", |entry| json::variant_name(entry.actor.method)),
    ("channel", |entry| json::variant_name(entry.actor.channel)),
    ("address", |entry| entry.actor.address.clone()),
    ("node", node_cell),
    ("gpu", |entry| Some(entry.gpu.as_ref()?.index.to_string())),
    ("gpu_uuid", |entry| {
        Some(entry.gpu.as_ref()?.uuid.to_string())
    }),
    ("summary", |entry| Some(entry.summary.clone())),
    ("reason", |entry| entry.reason.clone()),
    ("problem", |entry| {
        Some(entry.problem.as_ref()?.message.clone())
    }),
    ("before", |entry| {
        Some(entry.change.as_ref()?.plan.before.to_string())
    }),
    ("after", |entry| {
        Some(entry.change.as_ref()?.result.as_ref()?.to_string())
    }),
    ("steps", |entry| entry.change.as_ref().map(steps_cell)),
    ("holds", holds_cell),
    ("operation", |entry| {
        Some(entry.operation.as_ref()?.0.clone())
    }),
    ("hash", |entry| Some(entry.hash.clone())),
    ("requested", |entry| entry.requested.clone()),
];

const LEASE_COLUMNS: [&str; 8] = [
    "user",
    "uuid",
    "gpu",
    "profile",
    "memory_mib",
    "expires",
    "lease",
    "variables",
];

const PROBE_COLUMNS: [&str; 15] = [
    "gpu",
    "arrangement",
    "device",
    "kernel",
    "size",
    "jobs",
    "beside",
    "unit",
    "median",
    "least",
    "most",
    "percent_of_alone",
    "runs",
    "sm_clock_mhz",
    "throttled",
];

/// Scripts rely on the order of the columns, so add new ones at the end.
const USAGE_COLUMNS: [&str; 13] = [
    "name",
    "group",
    "allocated_gpu_hours",
    "occupied_gpu_hours",
    "active_gpu_hours",
    "measured_gpu_hours",
    "unused_gpu_hours",
    "inactive_gpu_hours",
    "peak_memory_percent",
    "energy_kwh",
    "mean_power_w",
    "from",
    "to",
];

/// An export of the audit log, oldest entry first. It is made one page at a time, so its memory
/// does not grow with the log.
pub struct Export {
    /// The query for the next page, or `None` after the last.
    next_query: Option<AuditQuery>,
    format: Format,
    is_first_page: bool,
}

impl Export {
    /// The query's limit is ignored.
    pub fn new(query: AuditQuery, format: Format) -> Self {
        let query = AuditQuery {
            after: query.after.or(Some(0)),
            limit: Some(MAX_PAGE_SIZE),
            ..query
        };
        Self {
            next_query: Some(query),
            format,
            is_first_page: true,
        }
    }

    /// The next page's bytes, or `None` after the last page.
    pub fn next(&mut self, service: &dyn Service) -> Result<Option<Vec<u8>>, Problem> {
        let Some(query) = self.next_query.take() else {
            return Ok(None);
        };
        let page = service.audit(&query)?;
        self.next_query = page.next.map(|after| AuditQuery {
            after: Some(after),
            ..query
        });
        let bytes = match self.format {
            Format::Jsonl => audit_jsonl(&page.entries),
            Format::Csv => audit_csv(&page.entries, self.is_first_page)?,
        };
        self.is_first_page = false;
        Ok(Some(bytes))
    }
}

fn audit_jsonl(entries: &[Entry]) -> Vec<u8> {
    let lines: String = entries
        .iter()
        .map(|entry| json::line(entry) + "\n")
        .collect();
    lines.into_bytes()
}

fn audit_csv(entries: &[Entry], with_header: bool) -> Result<Vec<u8>, Problem> {
    let mut csv = CsvWriter::new();
    if with_header {
        csv.write_row(AUDIT_COLUMNS.iter().map(|(name, _)| name))?;
    }
    for entry in entries {
        let cells = AUDIT_COLUMNS.iter().map(|(_, cell)| cell(entry));
        csv.write_row(cells.map(Option::unwrap_or_default))?;
    }
    csv.into_bytes()
}

/// An entry that a hub has copied names the node that it came from.
fn node_cell(entry: &Entry) -> Option<String> {
    match &entry.origin {
        Some(origin) => Some(origin.node.clone()),
        None => Some(entry.gpu.as_ref()?.node.clone()),
    }
}

fn steps_cell(change: &GpuProgress) -> String {
    let mut steps = Vec::new();
    for (step, report) in change.plan.steps.iter().zip(&change.steps) {
        let description = change.plan.describe(step);
        let status = report.status.label();
        steps.push(match report.finished_at_ms {
            Some(at_ms) => format!("{description}: {status} at {}", clock::utc(at_ms)),
            None => format!("{description}: {status}"),
        });
    }
    steps.join(" | ")
}

fn holds_cell(entry: &Entry) -> Option<String> {
    if entry.has_unknown_holds() {
        return Some("not known".into());
    }
    let holds = entry.change.as_ref()?.plan.holds.iter();
    let holds: Vec<String> = holds
        .map(|hold| describe_hold(hold, entry.holds_at_ms()))
        .collect();
    Some(holds.join(" | "))
}

/// For example "3g.40gb@4: python train.py (PID 81422, ana, 2 h)". The age is as of `at_ms`.
pub fn describe_hold(held: &HoldAt, at_ms: u64) -> String {
    let place = match &held.place {
        Some(place) => place.to_string(),
        None => "the whole GPU".to_owned(),
    };
    let title = held.hold.title();
    match &held.hold {
        Hold::Process(process) => format!("{place}: {title} ({})", process.facts(at_ms).join(", ")),
        _ => format!("{place}: {title}"),
    }
}

/// A table of who has which device, as a teacher would hand it to a class.
pub fn leases_csv(leases: &[Lease]) -> Result<Vec<u8>, Problem> {
    let mut csv = CsvWriter::new();
    csv.write_row(LEASE_COLUMNS)?;
    for lease in leases {
        csv.write_row(lease_row(lease))?;
    }
    csv.into_bytes()
}

fn lease_row(lease: &Lease) -> [String; LEASE_COLUMNS.len()] {
    let profile = lease
        .grant
        .place
        .as_ref()
        .map(|place| place.profile.clone());
    let variables: Vec<String> = lease
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    [
        lease.owner.name.clone(),
        lease.uuid.clone(),
        lease.grant.gpu.index.to_string(),
        profile.unwrap_or_default(),
        lease.grant.memory_mib.to_string(),
        clock::utc(lease.expires_at_ms),
        lease.id.to_string(),
        variables.join(" "),
    ]
}

/// A table with one row for each measurement.
pub fn probe_csv(probe: &Probe) -> Result<Vec<u8>, Problem> {
    let mut csv = CsvWriter::new();
    csv.write_row(PROBE_COLUMNS)?;
    for measurement in &probe.measurements {
        csv.write_row(measurement_row(probe, measurement))?;
    }
    csv.into_bytes()
}

fn measurement_row(probe: &Probe, measurement: &Measurement) -> [String; PROBE_COLUMNS.len()] {
    let [min, median, max] = measurement.spread().map(|rate| format!("{rate:.3}"));
    let percent_of_alone = probe.percent_of_alone(measurement);
    let cells = [
        Some(probe.gpu.name.clone()),
        json::variant_name(measurement.arrangement),
        Some(measurement.device.clone()),
        json::variant_name(measurement.work.kernel),
        Some(measurement.work.size.to_string()),
        Some(measurement.jobs.to_string()),
        measurement
            .beside
            .and_then(|work| json::variant_name(work.kernel)),
        Some(measurement.work.unit().into()),
        Some(median),
        Some(min),
        Some(max),
        percent_of_alone.map(|percent| format!("{percent:.1}")),
        Some(measurement.rates.len().to_string()),
        measurement.sm_clock_mhz.map(|mhz| mhz.to_string()),
        measurement.was_throttled.map(|flag| flag.to_string()),
    ];
    cells.map(Option::unwrap_or_default)
}

/// A table with the rows of a report. A figure that is not known is an empty cell.
pub fn usage_csv(report: &UsageReport) -> Result<Vec<u8>, Problem> {
    let figure = |number: f64| format!("{number:.4}");
    let mut csv = CsvWriter::new();
    csv.write_row(USAGE_COLUMNS)?;
    for row in &report.rows {
        let cells: [Option<String>; USAGE_COLUMNS.len()] = [
            Some(row.name.clone()),
            row.group.clone(),
            Some(figure(row.hours.allocated_gpu_hours)),
            Some(figure(row.hours.occupied_gpu_hours)),
            row.hours.active_gpu_hours.map(figure),
            Some(figure(row.hours.measured_gpu_hours)),
            Some(figure(row.hours.unused_gpu_hours)),
            Some(figure(row.hours.inactive_gpu_hours)),
            row.peak_memory_percent.map(|percent| percent.to_string()),
            row.energy_kwh.map(figure),
            row.mean_power_w.map(|watts| format!("{watts:.0}")),
            Some(clock::utc(report.from_ms)),
            Some(clock::utc(report.to_ms)),
        ];
        csv.write_row(cells.map(Option::unwrap_or_default))?;
    }
    // Whoever bills from the file must see that it is incomplete.
    for node in &report.missing_nodes {
        let mut cells: [String; USAGE_COLUMNS.len()] = Default::default();
        cells[0] = format!("(the node {} is missing)", node.name);
        csv.write_row(cells)?;
    }
    csv.into_bytes()
}

/// Writes CSV that is safe to open in a spreadsheet.
struct CsvWriter(csv::Writer<Vec<u8>>);

impl CsvWriter {
    fn new() -> Self {
        Self(csv::Writer::from_writer(Vec::new()))
    }

    fn write_row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) -> Result<(), Problem> {
        let cells = cells.into_iter().map(|cell| escape_formulas(cell.as_ref()));
        self.0.write_record(cells).map_err(Problem::internal)
    }

    fn into_bytes(self) -> Result<Vec<u8>, Problem> {
        self.0.into_inner().map_err(Problem::internal)
    }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. In many countries
/// spreadsheets split cells at semicolons, so the text after each one is escaped too.
fn escape_formulas(cell: &str) -> String {
    const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let mut escaped = String::new();
    for part in text::escape_unsafe(cell).split_inclusive(';') {
        if part
            .trim_start_matches([' ', '"'])
            .starts_with(FORMULA_STARTS)
        {
            escaped.push('\'');
        }
        escaped.push_str(part);
    }
    escaped
}
