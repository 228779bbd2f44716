//! `migdeck limits`.

use clap::Args;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{LeaseLimits, Subject};
use migdeck_shared::{Problem, text};

use super::capacity;
use super::context::{Access, Context};
use super::subject::SubjectArgs;
use crate::clock;
use crate::output::{json, table};

#[derive(Args, Clone, Debug)]
pub struct LimitsArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    values: Values,
}

#[derive(Args, Clone, Debug)]
#[group(id = "values", multiple = true, requires = "subject")]
struct Values {
    /// The longest lease, such as 12h or 3d, or none
    #[arg(long, value_name = "DURATION")]
    max_duration: Option<String>,
    /// How many leases a user may have at once, or none
    #[arg(long, value_name = "N")]
    max_leases: Option<String>,
    /// How often one lease may be extended, or none
    #[arg(long, value_name = "N")]
    max_renewals: Option<String>,
    /// Release a lease, after a warning, once its owner has run nothing on it for this long, or none
    #[arg(long, value_name = "DURATION")]
    release_unused_after: Option<String>,
    /// Remove all the limits of the user, the group or the default
    #[arg(long, conflicts_with_all = ["max_duration", "max_leases", "max_renewals", "release_unused_after"])]
    remove: bool,
}

impl LimitsArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        match self.subject.get() {
            Some(subject) => self.set(subject, context),
            None => list(context),
        }
    }

    /// A limit that is not given keeps its value.
    fn set(&self, subject: Subject, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        let mut all = service.ledger()?.limits.into_iter();
        let mut limits = match all.find(|limits| limits.subject.is_same_as(&subject)) {
            Some(current) if !self.values.remove => LeaseLimits { subject, ..current },
            _ => LeaseLimits::none(subject),
        };
        if let Some(written) = &self.values.max_duration {
            limits.max_duration_ms = parse_duration("--max-duration", written)?;
        }
        if let Some(written) = &self.values.max_leases {
            limits.max_leases = parse_count("--max-leases", written)?;
        }
        if let Some(written) = &self.values.max_renewals {
            limits.max_renewals = parse_count("--max-renewals", written)?;
        }
        if let Some(written) = &self.values.release_unused_after {
            limits.release_unused_after_ms = parse_duration("--release-unused-after", written)?;
        }
        capacity::change(&*service, &CapacityChange::SetLimits { limits }, context)
    }
}

fn parse_duration(flag: &str, written: &str) -> Result<Option<u64>, Problem> {
    let expected = "a length of time, such as 30m, 12h or 3d";
    parse_limit(flag, written, clock::parse_duration_ms(written), expected)
}

fn parse_count(flag: &str, written: &str) -> Result<Option<u32>, Problem> {
    let expected = "a whole number, such as 2";
    parse_limit(flag, written, written.trim().parse().ok(), expected)
}

/// `value` is what `written` means, if it is valid. The word "none" gives no limit.
fn parse_limit<T>(
    flag: &str,
    written: &str,
    value: Option<T>,
    expected: &str,
) -> Result<Option<T>, Problem> {
    if value.is_some() || written.trim().eq_ignore_ascii_case("none") {
        return Ok(value);
    }
    Err(Problem::bad_request(
        format!("\"{written:.64}\" is not a valid value for {flag}."),
        format!("Give {expected}, or none to remove the limit."),
    ))
}

fn list(context: &Context) -> Result<(), Problem> {
    let limits = context.service(Access::Read)?.ledger()?.limits;
    if context.as_json {
        json(&limits);
    } else {
        table(
            [
                "FOR",
                "MAX DURATION",
                "MAX LEASES",
                "MAX RENEWALS",
                "RELEASE UNUSED AFTER",
            ],
            limits.iter().map(row),
            "There are no limits.",
        );
    }
    Ok(())
}

fn row(limits: &LeaseLimits) -> [String; 5] {
    let duration = |ms: Option<u64>| ms.map_or("-".into(), text::duration);
    let count = |max: Option<u32>| max.map_or("-".into(), |max| max.to_string());
    [
        limits.subject.to_string(),
        duration(limits.max_duration_ms),
        count(limits.max_leases),
        count(limits.max_renewals),
        duration(limits.release_unused_after_ms),
    ]
}
