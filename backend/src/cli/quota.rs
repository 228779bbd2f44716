//! `migdeck quota`.

use clap::Args;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{Ledger, Quota, Subject};
use migdeck_shared::{Problem, names};

use super::capacity;
use super::context::{Access, Context};
use crate::clock::now_ms;
use crate::output::{json, table};

#[derive(Args, Clone, Debug)]
pub struct QuotaArgs {
    /// Set the quota of this user
    #[arg(long, group = "subject", requires = "amount", value_name = "NAME")]
    user: Option<String>,
    /// Set the quota of this Unix group. Its members' leases count together
    #[arg(long, group = "subject", requires = "amount", value_name = "NAME")]
    group: Option<String>,
    /// Set the quota of each user who has none of their own
    #[arg(long, group = "subject", requires = "amount")]
    default: bool,
    #[command(flatten)]
    amount: Amount,
}

#[derive(Args, Clone, Debug)]
#[group(id = "amount", multiple = true, requires = "subject")]
struct Amount {
    /// The fair share of memory. Users below their share are served first
    #[arg(long, value_name = "SIZE")]
    share: Option<String>,
    /// The most memory that may be leased at the same time
    #[arg(long, value_name = "SIZE")]
    max: Option<String>,
    /// Remove the quota
    #[arg(long, conflicts_with_all = ["share", "max"])]
    remove: bool,
}

impl QuotaArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        match self.subject() {
            Some(subject) => self.set(subject, context),
            None => list(context),
        }
    }

    fn subject(&self) -> Option<Subject> {
        if let Some(name) = &self.user {
            return Some(Subject::User { name: name.clone() });
        }
        if let Some(name) = &self.group {
            return Some(Subject::Group { name: name.clone() });
        }
        self.default.then_some(Subject::Default {})
    }

    /// A limit that is not given keeps its value. A quota without any limit is removed.
    fn set(&self, subject: Subject, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        let quotas = service.ledger()?.quotas;
        let mut quota = Quota {
            subject,
            share_mib: parse_mib(self.amount.share.as_deref())?,
            max_mib: parse_mib(self.amount.max.as_deref())?,
        };
        let current = quotas
            .iter()
            .find(|current| is_same_subject(&current.subject, &quota.subject));
        if let Some(current) = current
            && !self.amount.remove
        {
            quota.share_mib = quota.share_mib.or(current.share_mib);
            quota.max_mib = quota.max_mib.or(current.max_mib);
        }
        capacity::change(&*service, &CapacityChange::SetQuota { quota }, context)
    }
}

fn parse_mib(written: Option<&str>) -> Result<Option<u64>, Problem> {
    written.map(names::parse_quota).transpose()
}

fn is_same_subject(left: &Subject, right: &Subject) -> bool {
    match (left, right) {
        (Subject::User { name: left }, Subject::User { name: right })
        | (Subject::Group { name: left }, Subject::Group { name: right }) => {
            left.eq_ignore_ascii_case(right)
        }
        _ => left == right,
    }
}

fn list(context: &Context) -> Result<(), Problem> {
    let ledger = context.service(Access::Read)?.ledger()?;
    if context.as_json {
        json(&ledger.quotas);
    } else {
        table(
            ["FOR", "FAIR SHARE", "MAXIMUM", "IN USE"],
            ledger.quotas.iter().map(|quota| row(quota, &ledger)),
            "There are no quotas.",
        );
    }
    Ok(())
}

fn row(quota: &Quota, ledger: &Ledger) -> [String; 4] {
    let used_mib = match &quota.subject {
        Subject::Default {} => None,
        subject => Some(ledger.used_by(subject, now_ms())),
    };
    [
        quota.subject.to_string(),
        describe_memory(quota.share_mib),
        describe_memory(quota.max_mib),
        describe_memory(used_mib),
    ]
}

fn describe_memory(mib: Option<u64>) -> String {
    match mib {
        Some(mib) => Quota::format_amount(mib),
        None => "-".into(),
    }
}
