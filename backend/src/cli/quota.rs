//! `migdeck quota`.

use clap::Args;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{Quota, Subject};
use migdeck_shared::{Problem, names, text};

use super::leases;
use super::output::{json, table};
use crate::clock::now_ms;
use crate::service::Service;

#[derive(Args, Clone, Debug)]
pub struct Quotas {
    /// Set this user's
    #[arg(long, group = "subject", requires = "amount", value_name = "NAME")]
    user: Option<String>,
    /// Set that of a group of this machine, whose members count together
    #[arg(long, group = "subject", requires = "amount", value_name = "NAME")]
    group: Option<String>,
    /// Set that of each user who has none of their own
    #[arg(long, group = "subject", requires = "amount")]
    default: bool,
    #[command(flatten)]
    amount: Amount,
}

#[derive(Args, Clone, Debug)]
#[group(id = "amount", multiple = true, requires = "subject")]
struct Amount {
    /// The fair share of memory: whoever is under theirs goes first
    #[arg(long, value_name = "SIZE")]
    share: Option<String>,
    /// The most memory at once
    #[arg(long, value_name = "SIZE")]
    max: Option<String>,
    /// Remove it
    #[arg(long, conflicts_with_all = ["share", "max"])]
    remove: bool,
}

impl Quotas {
    pub fn only_reads(&self) -> bool {
        self.subject().is_none()
    }

    fn subject(&self) -> Option<Subject> {
        let named = self
            .user
            .clone()
            .map(|name| Subject::User { name })
            .or(self.group.clone().map(|name| Subject::Group { name }));
        named.or(self.default.then_some(Subject::Default {}))
    }

    pub fn run(&self, service: &dyn Service, as_json: bool) -> Result<(), Problem> {
        if let Some(subject) = self.subject() {
            let mib =
                |written: &Option<String>| written.as_deref().map(names::parse_quota).transpose();
            let earlier = service.ledger()?.quotas.into_iter().find(|quota| {
                !self.amount.remove
                    && quota
                        .subject
                        .to_string()
                        .eq_ignore_ascii_case(&subject.to_string())
            });
            let (share_mib, max_mib) = earlier
                .map(|quota| (quota.share_mib, quota.max_mib))
                .unwrap_or_default();
            let quota = Quota {
                subject,
                share_mib: mib(&self.amount.share)?.or(share_mib),
                max_mib: mib(&self.amount.max)?.or(max_mib),
            };
            return leases::change(service, &CapacityChange::SetQuota { quota }, as_json);
        }
        let ledger = service.ledger()?;
        let gib =
            |mib: Option<u64>| mib.map_or("-".into(), |mib| format!("{} GiB", text::gib(mib)));
        let row = |Quota {
                       subject,
                       share_mib,
                       max_mib,
                   }: &Quota| {
            [
                subject.to_string(),
                gib(*share_mib),
                gib(*max_mib),
                gib((*subject != Subject::Default {}).then(|| ledger.used_by(subject, now_ms()))),
            ]
        };
        if as_json {
            json(&ledger.quotas)
        } else {
            table(
                ["FOR", "FAIR SHARE", "MAXIMUM", "IN USE"],
                ledger.quotas.iter().map(row),
                "There are no quotas.",
            )
        }
        Ok(())
    }
}
