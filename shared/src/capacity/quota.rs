//! Quotas of memory. A maximum is never passed. A fair share only decides who goes first.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Grant, Ledger, Person};
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Subject {
    User {
        name: String,
    },
    /// A group of the machine. Its members' leases count together.
    Group {
        name: String,
    },
    /// Each user who has no quota of their own.
    Default {},
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User { name } => f.write_str(name),
            Self::Group { name } => write!(f, "the group {name}"),
            Self::Default {} => f.write_str("each other user"),
        }
    }
}

impl Subject {
    pub fn covers(&self, person: &Person) -> bool {
        match self {
            Self::User { name } => name.eq_ignore_ascii_case(&person.name),
            Self::Group { name } => person.groups.contains(name),
            Self::Default {} => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub subject: Subject,
    pub share_mib: Option<u64>,
    pub max_mib: Option<u64>,
}

impl Ledger {
    pub fn used_by(&self, subject: &Subject, now_ms: u64) -> u64 {
        self.live_leases(now_ms)
            .filter(|lease| subject.covers(&lease.owner))
            .map(|lease| lease.grant.memory_mib)
            .sum()
    }

    fn quotas_of(&self, person: &Person) -> Vec<Quota> {
        let mut quotas: Vec<Quota> = self
            .quotas
            .iter()
            .filter(|quota| quota.subject.covers(person))
            .cloned()
            .collect();
        if !quotas
            .iter()
            .any(|quota| matches!(quota.subject, Subject::User { .. }))
        {
            let default = self
                .quotas
                .iter()
                .find(|quota| quota.subject == Subject::Default {});
            quotas.extend(default.map(|quota| Quota {
                subject: Subject::User {
                    name: person.name.clone(),
                },
                ..quota.clone()
            }));
        }
        quotas
    }

    pub(super) fn has_had_share(&self, person: &Person, now_ms: u64) -> bool {
        self.quotas_of(person).iter().any(|quota| {
            quota
                .share_mib
                .is_some_and(|share| self.used_by(&quota.subject, now_ms) >= share)
        })
    }

    /// Which maximum these grants would pass, if any.
    pub fn excess(&self, owners: &[Person], grants: &[Grant], now_ms: u64) -> Option<String> {
        owners
            .iter()
            .flat_map(|owner| self.quotas_of(owner))
            .find_map(
                |Quota {
                     subject, max_mib, ..
                 }| {
                    let more: u64 = owners
                        .iter()
                        .zip(grants)
                        .filter(|(owner, _)| subject.covers(owner))
                        .map(|(_, grant)| grant.memory_mib)
                        .sum();
                    let (total, max) = (self.used_by(&subject, now_ms) + more, max_mib?);
                    (total > max).then(|| {
                        format!(
                            "With it {subject} would have {} GiB, and the maximum is {}.",
                            text::gib(total),
                            text::gib(max)
                        )
                    })
                },
            )
    }
}
