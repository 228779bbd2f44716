//! `migdeck quota`.

use clap::Args;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{Ledger, Quota, Subject};
use migdeck_shared::{Problem, names};

use super::capacity;
use super::context::{Access, Context};
use super::subject::SubjectArgs;
use crate::clock::now_ms;
use crate::output::{json, table};

#[derive(Args, Clone, Debug)]
pub struct QuotaArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    amount: Amount,
}

#[derive(Args, Clone, Debug)]
#[group(id = "values", multiple = true, requires = "subject")]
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
        match self.subject.get() {
            Some(subject) => self.set(subject, context),
            None => list(context),
        }
    }

    /// A limit that is not given keeps its value. A quota without any limit is removed.
    fn set(&self, subject: Subject, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        let ledger = service.ledger()?;
        let mut quota = Quota {
            subject,
            share_mib: parse_mib(self.amount.share.as_deref())?,
            max_mib: parse_mib(self.amount.max.as_deref())?,
        };
        if let Some(current) = ledger.quota_set_for(&quota.subject)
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
