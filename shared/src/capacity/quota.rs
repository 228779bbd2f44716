//! Memory quotas. A maximum is never exceeded. A fair share only decides who is served first.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Grant, Ledger, Person};
use crate::text;

/// Whom a quota applies to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Subject {
    User {
        name: String,
    },
    /// A Unix group. Its members' leases count together.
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

/// A maximum that a request would exceed.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaExcess {
    pub subject: Subject,
    /// What the subject would have if the request were granted.
    pub total_mib: u64,
    pub max_mib: u64,
}

impl fmt::Display for QuotaExcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "With it {} would have {} GiB, and the maximum is {}.",
            self.subject,
            text::gib(self.total_mib),
            text::gib(self.max_mib)
        )
    }
}

impl Ledger {
    /// The memory of the subject's live leases, in MiB.
    pub fn used_by(&self, subject: &Subject, now_ms: u64) -> u64 {
        self.live_leases(now_ms)
            .filter(|lease| subject.covers(&lease.owner))
            .map(|lease| lease.grant.memory_mib)
            .sum()
    }

    /// The quotas of the person's groups, and their own quota or else the default one.
    fn quotas_of(&self, person: &Person) -> Vec<Quota> {
        let mut quotas: Vec<Quota> = self
            .quotas
            .iter()
            .filter(|quota| quota.subject.covers(person))
            .cloned()
            .collect();
        let has_own = quotas
            .iter()
            .any(|quota| matches!(quota.subject, Subject::User { .. }));
        let default = self
            .quotas
            .iter()
            .find(|quota| quota.subject == Subject::Default {});
        if !has_own && let Some(default) = default {
            quotas.push(Quota {
                subject: Subject::User {
                    name: person.name.clone(),
                },
                ..default.clone()
            });
        }
        quotas
    }

    /// Whether the person, or one of their groups, has leased its fair share or more.
    pub(super) fn has_fair_share(&self, person: &Person, now_ms: u64) -> bool {
        self.quotas_of(person).iter().any(|quota| {
            quota
                .share_mib
                .is_some_and(|share| self.used_by(&quota.subject, now_ms) >= share)
        })
    }

    /// The first maximum that would be exceeded if each of `owners` got the grant at its position.
    pub fn excess(&self, owners: &[Person], grants: &[Grant], now_ms: u64) -> Option<QuotaExcess> {
        for quota in owners.iter().flat_map(|owner| self.quotas_of(owner)) {
            let Some(max_mib) = quota.max_mib else {
                continue;
            };
            let added_mib: u64 = owners
                .iter()
                .zip(grants)
                .filter(|(owner, _)| quota.subject.covers(owner))
                .map(|(_, grant)| grant.memory_mib)
                .sum();
            let total_mib = self.used_by(&quota.subject, now_ms) + added_mib;
            if total_mib > max_mib {
                return Some(QuotaExcess {
                    subject: quota.subject,
                    total_mib,
                    max_mib,
                });
            }
        }
        None
    }
}
