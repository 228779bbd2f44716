//! Limits on each user's leases: how long, how many, and how often they are renewed.

use serde::{Deserialize, Serialize};

use super::{Ledger, Person, Subject};
use crate::text;

/// A limit that is absent is inherited, or else there is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LeaseLimits {
    /// The limits of a group apply to each of its members separately.
    pub subject: Subject,
    /// The longest time from a grant or a renewal to the lease's end.
    #[serde(default)]
    pub max_duration_ms: Option<u64>,
    /// How many leases a user may have at once.
    #[serde(default)]
    pub max_leases: Option<u32>,
    /// How often one lease may be extended.
    #[serde(default)]
    pub max_renewals: Option<u32>,
    /// A lease is released once its owner has run nothing on it for this long.
    #[serde(default)]
    pub release_unused_after_ms: Option<u64>,
}

impl LeaseLimits {
    pub fn none(subject: Subject) -> Self {
        Self {
            subject,
            max_duration_ms: None,
            max_leases: None,
            max_renewals: None,
            release_unused_after_ms: None,
        }
    }

    /// A phrase for each limit that is set, such as "at most 2 leases at once".
    pub fn describe(&self) -> Vec<String> {
        let count = |number: u32, noun| text::count(number as usize, noun);
        let phrases = [
            self.max_duration_ms
                .map(|ms| format!("leases of at most {}", text::duration(ms))),
            self.max_leases
                .map(|max| format!("at most {} at once", count(max, "lease"))),
            self.max_renewals
                .map(|max| format!("at most {}", count(max, "renewal"))),
            self.release_unused_after_ms
                .map(|ms| format!("release after {} unused", text::duration(ms))),
        ];
        phrases.into_iter().flatten().collect()
    }
}

impl Ledger {
    /// The limits that apply to a person. Each is their own if they have one, else the most generous
    /// of their groups', else the default.
    pub fn limits_of(&self, person: &Person) -> LeaseLimits {
        LeaseLimits {
            subject: Subject::User {
                name: person.name.clone(),
            },
            max_duration_ms: self.limit_of(person, |limits| limits.max_duration_ms),
            max_leases: self.limit_of(person, |limits| limits.max_leases),
            max_renewals: self.limit_of(person, |limits| limits.max_renewals),
            release_unused_after_ms: self.limit_of(person, |limits| limits.release_unused_after_ms),
        }
    }

    fn limit_of<T: Ord>(
        &self,
        person: &Person,
        limit: impl Fn(&LeaseLimits) -> Option<T>,
    ) -> Option<T> {
        let with_priority = |limits: &LeaseLimits| {
            let priority = match &limits.subject {
                Subject::Default {} => 0,
                subject if !subject.covers(person) => return None,
                Subject::Group { .. } => 1,
                Subject::User { .. } => 2,
            };
            Some((priority, limit(limits)?))
        };
        let (_, value) = self.limits.iter().filter_map(with_priority).max()?;
        Some(value)
    }
}
