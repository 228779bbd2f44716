//! `migdeck audit list`, `show` and `export`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use migdeck_shared::api::{AuditQuery, Entry, EntryKind, Outcome};
use migdeck_shared::text::{self, plain};
use migdeck_shared::{Code, Problem};

use super::grid::{BOLD, DIM};
use super::output::{json, print, remark, say, table};
use super::{change, time};
use crate::clock;
use crate::service::{Export, Format, Service, describe_hold};

#[derive(Subcommand, Clone, Debug)]
pub enum Audit {
    #[command(flatten)]
    Read(Reading),
    /// Check the hash chain, and name the first entry that was altered or is missing
    Verify {
        /// Also compare with the hashes in a process log, or - for standard input. Only this shows a forged chain
        #[arg(long, value_name = "FILE")]
        against: Option<PathBuf>,
    },
}

#[derive(Subcommand, Clone, Debug)]
pub enum Reading {
    /// List entries, newest first
    List {
        #[command(flatten)]
        filters: Filters,
        /// How many
        #[arg(short = 'n', long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=500))]
        limit: u32,
    },
    /// Show one entry: the layouts before and after, the steps, and what was running
    Show { id: i64 },
    /// Write every entry that matches to standard output, oldest first
    Export {
        #[command(flatten)]
        filters: Filters,
        #[arg(long, default_value = "jsonl", ignore_case = true)]
        format: Format,
    },
}

#[derive(Args, Clone, Debug)]
pub struct Filters {
    /// From this time: 2026-03-06, "2026-03-06 14:05", friday, 12h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// By this user or token
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// On the GPU with this index or UUID
    #[arg(long)]
    gpu: Option<String>,
    /// operation, mode-change, refusal, recovery, outside-change, setting, lease, sign-in, failed-sign-in or access
    #[arg(long, value_parser = |word: &str| one_of(word, EntryKind::ALL, EntryKind::label))]
    kind: Option<EntryKind>,
    /// applied, rolled-back, partial or refused
    #[arg(long, value_parser = |word: &str| one_of(word, Outcome::ALL, Outcome::label))]
    outcome: Option<Outcome>,
    /// With all these words in the summary, the reason, the layouts or the holds
    #[arg(long, value_name = "WORDS")]
    text: Option<String>,
    /// On a hub: from this node
    #[arg(long)]
    node: Option<String>,
    /// With a lower id than this
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
}

fn one_of<T: Copy, const N: usize>(
    written: &str,
    all: [T; N],
    word: fn(T) -> &'static str,
) -> Result<T, String> {
    let found = all
        .into_iter()
        .find(|value| word(*value).eq_ignore_ascii_case(&written.replace(['-', '_'], " ")));
    found.ok_or_else(|| {
        format!(
            "choose {}",
            text::list(all.map(|value| word(value).replace(' ', "-")), "or")
        )
    })
}

impl Filters {
    fn query(self) -> Result<AuditQuery, Problem> {
        let Self {
            since,
            until,
            actor,
            gpu,
            kind,
            outcome,
            text,
            node,
            before,
        } = self;
        let time = |written: Option<String>| written.as_deref().map(time::past).transpose();
        let (from_ms, to_ms) = (time(since)?, time(until)?);
        if let Some((from, to)) = from_ms.zip(to_ms).filter(|(from, to)| from >= to) {
            let message = format!(
                "There is no time from {} until {}.",
                clock::local(from),
                clock::local(to)
            );
            return Err(Problem::bad_request(
                message,
                "A day alone means its beginning, so give --until the day after.",
            ));
        }
        Ok(AuditQuery {
            from_ms,
            to_ms,
            actor,
            gpu,
            kind,
            outcome,
            text,
            node,
            before,
            after: None,
            limit: None,
        })
    }
}

impl Reading {
    pub fn run(self, service: &dyn Service, as_json: bool) -> Result<(), Problem> {
        match self {
            Self::List { filters, limit } => {
                let page = service.audit(&AuditQuery {
                    limit: Some(limit),
                    ..filters.query()?
                })?;
                if as_json {
                    json(&page);
                    return Ok(());
                }
                table(
                    ["ID", "TIME", "ACTOR", "OUTCOME", "WHAT"],
                    page.entries.iter().map(row),
                    "No entry matches.",
                );
                page.next
                    .inspect(|id| remark(format_args!("There are older ones: add --before {id}.")));
            }
            Self::Show { id } => {
                let page = service.audit(&AuditQuery {
                    before: Some(id.saturating_add(1)),
                    limit: Some(1),
                    ..AuditQuery::default()
                })?;
                let missing = || {
                    Problem::new(
                        Code::NotFound,
                        format!("There is no entry {id}."),
                        "`migdeck audit list` gives the ids.",
                    )
                };
                let entry = page
                    .entries
                    .iter()
                    .find(|entry| entry.id == id)
                    .ok_or_else(missing)?;
                if as_json { json(entry) } else { show(entry) }
            }
            Self::Export { filters, format } => {
                export(service, Export::new(filters.query()?, format))?
            }
        }
        Ok(())
    }
}

fn row(entry: &Entry) -> [String; 5] {
    let reason = entry
        .reason
        .as_ref()
        .map(|reason| format!(": \"{reason}\""))
        .unwrap_or_default();
    let outcome = entry.outcome.map_or("-", Outcome::label);
    [
        entry.id.to_string(),
        clock::local(entry.at_ms),
        entry.actor.label(),
        outcome.into(),
        format!("{}{reason}", entry.summary),
    ]
}

fn show(entry: &Entry) {
    let actor = &entry.actor;
    say(format_args!(
        "{BOLD}Entry {}: {}{BOLD:#}",
        entry.id,
        plain(&entry.summary)
    ));
    let holds = entry
        .change
        .iter()
        .flat_map(|change| &change.plan.holds)
        .map(|at| ("Running", Some(describe_hold(at, entry.at_ms))));
    let facts = [
        ("Time", Some(clock::local(entry.at_ms))),
        ("Kind", Some(entry.kind.label().into())),
        ("Actor", Some(format!("{} ({})", actor.name, actor.role))),
        ("With", actor.method.map(|method| method.label().into())),
        ("Channel", Some(actor.channel.label().into())),
        ("Address", actor.address.clone()),
        ("Reason", entry.reason.clone()),
        (
            "Outcome",
            entry.outcome.map(|outcome| outcome.label().into()),
        ),
        (
            "Problem",
            entry
                .problem
                .as_ref()
                .map(|problem| problem.message.clone()),
        ),
        ("Hash", Some(entry.hash.clone())),
    ];
    let afterwards = entry
        .change
        .iter()
        .flat_map(|change| &change.afterwards)
        .map(|problem| ("Then", Some(problem.message.clone())));
    for (name, value) in facts.into_iter().chain(afterwards).chain(holds) {
        value.inspect(|value| say(format_args!("  {DIM}{name:8}{DIM:#} {}", plain(value))));
    }
    entry.change.iter().for_each(|made| {
        say(format_args!(
            "\n{}",
            change::draw(&made.plan, made.result.as_ref(), &made.steps).trim_end()
        ))
    });
}

fn export(service: &dyn Service, mut export: Export) -> Result<(), Problem> {
    std::iter::from_fn(|| export.next(service).transpose()).try_for_each(|page| print(&page?))
}
