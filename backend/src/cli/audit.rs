//! `migdeck audit`. The work of `audit verify` is in `integrity.rs`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use migdeck_shared::api::{AuditQuery, Entry, EntryKind, Outcome};
use migdeck_shared::text::{self, escape_unsafe};
use migdeck_shared::{Code, Problem};

use super::{CommandResult, Context, integrity, plan_view, time};
use crate::clock;
use crate::output::{BOLD, DIM, json, print, remark, say, table};
use crate::service::{Export, Format, Service, describe_hold};

#[derive(Subcommand, Clone, Debug)]
pub enum AuditCommand {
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
    /// Check the hash chain, and name the first entry that was altered or is missing
    Verify {
        /// Also compare with the hashes in a process log, or - for standard input. Only this shows a forged chain
        #[arg(long, value_name = "FILE")]
        against: Option<PathBuf>,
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
    #[arg(long, value_parser = |word: &str| parse_label(word, EntryKind::ALL, EntryKind::label))]
    kind: Option<EntryKind>,
    /// applied, rolled-back, partial or refused
    #[arg(long, value_parser = |word: &str| parse_label(word, Outcome::ALL, Outcome::label))]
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

impl AuditCommand {
    pub fn run(self, context: &Context) -> CommandResult {
        let as_json = context.as_json;
        match self {
            Self::List { filters, limit } => list(&*log_reader(context)?, filters, limit, as_json)?,
            Self::Show { id } => show(&*log_reader(context)?, id, as_json)?,
            Self::Export { filters, format } => export(&*log_reader(context)?, filters, format)?,
            Self::Verify { against } => {
                integrity::verify(&context.store, against.as_deref(), as_json)?
            }
        }
        Ok(())
    }
}

/// Reads the store directly if this user can write it, and otherwise through the daemon.
fn log_reader(context: &Context) -> Result<Box<dyn Service>, Problem> {
    if let Some(daemon) = context.daemon_if_store_is_unwritable()? {
        return Ok(Box::new(daemon));
    }
    context.store.must_exist()?;
    context.local_service()
}

/// Finds a value by its label, in any case, and with `-` or `_` for a space.
fn parse_label<T: Copy, const N: usize>(
    written: &str,
    values: [T; N],
    label: fn(T) -> &'static str,
) -> Result<T, String> {
    let written = written.replace(['-', '_'], " ");
    let found = values
        .into_iter()
        .find(|value| label(*value).eq_ignore_ascii_case(&written));
    found.ok_or_else(|| {
        let choices = values.map(|value| label(value).replace(' ', "-"));
        format!("choose {}", text::list(choices, "or"))
    })
}

impl Filters {
    fn into_query(self) -> Result<AuditQuery, Problem> {
        let from_ms = self.since.as_deref().map(time::past).transpose()?;
        let to_ms = self.until.as_deref().map(time::past).transpose()?;
        if let Some(from) = from_ms
            && let Some(to) = to_ms
            && from >= to
        {
            return Err(Problem::bad_request(
                format!(
                    "There is no time from {} until {}.",
                    clock::local(from),
                    clock::local(to)
                ),
                "A day alone means its beginning, so give --until the day after.",
            ));
        }
        Ok(AuditQuery {
            from_ms,
            to_ms,
            actor: self.actor,
            gpu: self.gpu,
            kind: self.kind,
            outcome: self.outcome,
            text: self.text,
            node: self.node,
            before: self.before,
            after: None,
            limit: None,
        })
    }
}

fn list(service: &dyn Service, filters: Filters, limit: u32, as_json: bool) -> Result<(), Problem> {
    let page = service.audit(&AuditQuery {
        limit: Some(limit),
        ..filters.into_query()?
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
    if let Some(id) = page.next {
        remark(format_args!("There are older ones: add --before {id}."));
    }
    Ok(())
}

fn row(entry: &Entry) -> [String; 5] {
    let what = match &entry.reason {
        Some(reason) => format!("{}: \"{reason}\"", entry.summary),
        None => entry.summary.clone(),
    };
    [
        entry.id.to_string(),
        clock::local(entry.at_ms),
        entry.actor.label(),
        entry.outcome.map_or("-", Outcome::label).into(),
        what,
    ]
}

fn show(service: &dyn Service, id: i64, as_json: bool) -> Result<(), Problem> {
    let page = service.audit(&AuditQuery {
        before: Some(id.saturating_add(1)),
        limit: Some(1),
        ..AuditQuery::default()
    })?;
    let Some(entry) = page.entries.iter().find(|entry| entry.id == id) else {
        return Err(Problem::new(
            Code::NotFound,
            format!("There is no entry {id}."),
            "`migdeck audit list` gives the ids.",
        ));
    };
    if as_json {
        json(entry);
    } else {
        print_entry(entry);
    }
    Ok(())
}

fn print_entry(entry: &Entry) {
    let actor = &entry.actor;
    say(format_args!(
        "{BOLD}Entry {}: {}{BOLD:#}",
        entry.id,
        escape_unsafe(&entry.summary)
    ));
    print_field("Time", &clock::local(entry.at_ms));
    print_field("Kind", &entry.kind_name().replace('_', " "));
    print_field("Actor", &format!("{} ({})", actor.name, actor.role));
    if let Some(method) = actor.method {
        print_field("With", method.label());
    }
    print_field("Channel", actor.channel.label());
    if let Some(address) = &actor.address {
        print_field("Address", address);
    }
    if let Some(reason) = &entry.reason {
        print_field("Reason", reason);
    }
    if let Some(outcome) = entry.outcome {
        print_field("Outcome", outcome.label());
    }
    if let Some(problem) = &entry.problem {
        print_field("Problem", &problem.message);
    }
    print_field("Hash", &entry.hash);

    let Some(change) = &entry.change else {
        return;
    };
    for problem in &change.afterwards {
        print_field("Then", &problem.message);
    }
    for hold in &change.plan.holds {
        print_field("Running", &describe_hold(hold, entry.at_ms));
    }
    let drawing = plan_view::draw(&change.plan, change.result.as_ref(), &change.steps);
    say(format_args!("\n{}", drawing.trim_end()));
}

fn print_field(name: &str, value: &str) {
    say(format_args!(
        "  {DIM}{name:8}{DIM:#} {}",
        escape_unsafe(value)
    ));
}

fn export(service: &dyn Service, filters: Filters, format: Format) -> Result<(), Problem> {
    let mut export = Export::new(filters.into_query()?, format);
    while let Some(page) = export.next(service)? {
        print(&page)?;
    }
    Ok(())
}
