//! Exports. The audit log goes oldest first and a page at a time, so that any length takes the same memory.

use migdeck_shared::api::{AuditQuery, Entry, GpuProgress};
use migdeck_shared::capacity::Lease;
use migdeck_shared::probe::{Measurement, Probe, Work};
use migdeck_shared::{Hold, HoldAt, Problem, text};
use serde::Deserialize;

use super::Service;
use crate::clock;
use crate::json;
use crate::store::MAX_PAGE_SIZE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Jsonl,
    Csv,
}

type Column = (&'static str, fn(&Entry) -> Option<String>);

/// Scripts rely on the order, so a new column goes last.
const COLUMNS: &[Column] = &[
    ("id", |entry| Some(entry.id.to_string())),
    ("time", |entry| Some(clock::utc(entry.at_ms))),
    ("kind", |entry| json::variant_name(entry.kind)),
    ("outcome", |entry| json::variant_name(entry.outcome)),
    ("actor", |entry| Some(entry.actor.name.clone())),
    ("role", |entry| json::variant_name(entry.actor.role)),
    ("method", |entry| json::variant_name(entry.actor.method)),
    ("channel", |entry| json::variant_name(entry.actor.channel)),
    ("address", |entry| entry.actor.address.clone()),
    ("node", |entry| {
        entry
            .origin
            .as_ref()
            .map(|origin| &origin.node)
            .or(entry.gpu.as_ref().map(|gpu| &gpu.node))
            .cloned()
    }),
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
    ("steps", |entry| entry.change.as_ref().map(steps)),
    ("holds", |entry| {
        Some(
            entry
                .change
                .as_ref()?
                .plan
                .holds
                .iter()
                .map(|at| describe_hold(at, entry.at_ms))
                .collect::<Vec<_>>()
                .join(" | "),
        )
    }),
    ("operation", |entry| {
        Some(entry.operation.as_ref()?.0.clone())
    }),
    ("hash", |entry| Some(entry.hash.clone())),
];

pub struct Export {
    /// Of the next page. There is none at the end.
    query: Option<AuditQuery>,
    format: Format,
    has_begun: bool,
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
            query: Some(query),
            format,
            has_begun: false,
        }
    }

    pub fn next(&mut self, service: &dyn Service) -> Result<Option<Vec<u8>>, Problem> {
        let Some(query) = self.query.take() else {
            return Ok(None);
        };
        let page = service.audit(&query)?;
        self.query = page.next.map(|after| AuditQuery {
            after: Some(after),
            ..query
        });
        let has_begun = std::mem::replace(&mut self.has_begun, true);
        Ok(Some(match self.format {
            Format::Jsonl => page
                .entries
                .iter()
                .map(|entry| json::line(entry) + "\n")
                .collect::<String>()
                .into(),
            Format::Csv => {
                let row = |entry| {
                    COLUMNS
                        .iter()
                        .map(|(_, value)| value(entry).unwrap_or_default())
                        .collect()
                };
                csv(
                    COLUMNS.iter().map(|(name, _)| *name).filter(|_| !has_begun),
                    page.entries.iter().map(row),
                )?
            }
        }))
    }
}

/// For a class: who has which device.
pub fn leases_csv(leases: &[Lease]) -> Result<Vec<u8>, Problem> {
    let row = |Lease {
                   id,
                   owner,
                   grant,
                   uuid,
                   expires_at_ms,
                   variables,
                   ..
               }: &Lease| {
        let profile = grant
            .place
            .as_ref()
            .map(|place| place.profile.clone())
            .unwrap_or_default();
        vec![
            owner.name.clone(),
            uuid.clone(),
            grant.gpu.index.to_string(),
            profile,
            grant.memory_mib.to_string(),
            clock::utc(*expires_at_ms),
            id.to_string(),
            Vec::from_iter(
                variables
                    .iter()
                    .map(|(name, value)| format!("{name}={value}")),
            )
            .join(" "),
        ]
    };
    csv(
        [
            "user",
            "uuid",
            "gpu",
            "profile",
            "memory_mib",
            "expires",
            "lease",
            "variables",
        ],
        leases.iter().map(row),
    )
}

pub fn probe_csv(probe: &Probe) -> Result<Vec<u8>, Problem> {
    let row = |it: &Measurement| {
        let (kernel, [least, median, most]) = (
            |work: Work| json::variant_name(work.kernel),
            it.spread().map(|rate| Some(format!("{rate:.3}"))),
        );
        let cells = [
            Some(probe.gpu.name.clone()),
            json::variant_name(it.arrangement),
            Some(it.device.clone()),
            kernel(it.work),
            Some(it.work.size.to_string()),
            Some(it.jobs.to_string()),
            it.beside.and_then(kernel),
            Some(it.work.unit().into()),
            median,
            least,
            most,
            probe
                .percent_of_alone(it)
                .map(|percent| format!("{percent:.1}")),
            Some(it.rates.len().to_string()),
            it.sm_clock_mhz.map(|mhz| mhz.to_string()),
            it.was_throttled.map(|was| was.to_string()),
        ];
        cells.map(Option::unwrap_or_default).into()
    };
    let header = [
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
    csv(header, probe.measurements.iter().map(row))
}

/// An empty header is left out.
fn csv(
    header: impl IntoIterator<Item = &'static str>,
    rows: impl Iterator<Item = Vec<String>>,
) -> Result<Vec<u8>, Problem> {
    let (mut writer, header) = (
        csv::Writer::from_writer(Vec::new()),
        Vec::from_iter(header.into_iter().map(String::from)),
    );
    for row in Some(header)
        .filter(|header| !header.is_empty())
        .into_iter()
        .chain(rows)
    {
        writer
            .write_record(row.iter().map(|cell| inert(cell)))
            .map_err(Problem::internal)?;
    }
    writer.into_inner().map_err(Problem::internal)
}

/// An apostrophe keeps a spreadsheet from running text as a formula. In many countries a semicolon begins a cell too.
fn inert(cell: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    text::plain(cell).split_inclusive(';').map(guard).collect()
}

fn steps(change: &GpuProgress) -> String {
    let each = change
        .plan
        .steps
        .iter()
        .zip(&change.steps)
        .map(|(step, report)| {
            let when = report
                .finished_at_ms
                .map(|ms| format!(" at {}", clock::utc(ms)));
            format!(
                "{}: {}{}",
                change.plan.describe(step),
                report.status.label(),
                when.unwrap_or_default()
            )
        });
    each.collect::<Vec<_>>().join(" | ")
}

/// "3g.40gb@4: python train.py (PID 81422, ana, 2 h)", with the age that it had at `at_ms`.
pub fn describe_hold(at: &HoldAt, at_ms: u64) -> String {
    let facts = match &at.hold {
        Hold::Process(process) => format!(" ({})", process.facts(at_ms).join(", ")),
        _ => String::new(),
    };
    format!(
        "{}: {}{facts}",
        at.place
            .as_ref()
            .map_or("the whole GPU".into(), ToString::to_string),
        at.hold.title()
    )
}
