//! Putting refusals and failed sign-ins on record. Entries are never deleted and anyone can cause these, so each name
//! gets only so many in an hour, and one more that counts the rest. One name's flood hides nobody else's.

use std::collections::{BTreeSet, HashMap};

use migdeck_shared::api::{Actor, Entry, EntryKind, Outcome};
use migdeck_shared::text;

use super::Store;
use crate::clock::now_ms;

const HOUR_MS: u64 = 60 * 60 * 1000;
const FAILED_SIGN_INS_AN_HOUR: usize = 20;
const REFUSALS_AN_HOUR: usize = 600;
const MAX_ADDRESSES: usize = 10;
/// A message may quote what was sent.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Default)]
pub struct Tallies(HashMap<(bool, String), Tally>);

struct Tally {
    first: (u64, EntryKind, Actor),
    count: usize,
    /// Of those that got no entry.
    addresses: BTreeSet<String>,
}

fn limit(kind: EntryKind) -> (usize, &'static str) {
    if kind == EntryKind::FailedSignIn {
        (FAILED_SIGN_INS_AN_HOUR, "more sign-in")
    } else {
        (REFUSALS_AN_HOUR, "more request")
    }
}

impl Tallies {
    /// The entries to write for one more.
    fn note(&mut self, mut entry: Entry) -> Vec<Entry> {
        let (mut entries, (most, _)) = (self.close(entry.at_ms, false), limit(entry.kind));
        let fresh = || Tally {
            first: (entry.at_ms, entry.kind, entry.actor.clone()),
            count: 0,
            addresses: BTreeSet::new(),
        };
        let tally = self
            .0
            .entry((
                entry.kind == EntryKind::FailedSignIn,
                entry.actor.name.clone(),
            ))
            .or_insert_with(fresh);
        tally.count += 1;
        if tally.count <= most {
            entry.summary += if tally.count == most {
                "; more in this hour are only counted"
            } else {
                ""
            };
            entry.problem.iter_mut().for_each(|problem| {
                problem.message = format!("{:.MAX_MESSAGE_CHARS$}", problem.message)
            });
            entries.push(entry);
        } else if tally.addresses.len() < MAX_ADDRESSES {
            tally
                .addresses
                .insert(entry.actor.address.unwrap_or_else(|| "the socket".into()));
        }
        entries
    }

    /// Ends the hours that are over, or all `at_once`.
    fn close(&mut self, now_ms: u64, at_once: bool) -> Vec<Entry> {
        let ended = self
            .0
            .extract_if(|_, tally| at_once || now_ms.abs_diff(tally.first.0) >= HOUR_MS);
        let count = |Tally {
                         first: (began_ms, kind, actor),
                         count,
                         addresses,
                     }| {
            let (most, what) = limit(kind);
            let more = text::count(count.checked_sub(most).filter(|&more| more > 0)?, what);
            let summary = format!(
                "{more} failed in the last {}, from {}",
                text::duration(now_ms.saturating_sub(began_ms)),
                text::list(addresses, "and")
            );
            Some(Entry {
                outcome: Some(Outcome::Refused),
                ..Entry::new(
                    now_ms,
                    kind,
                    Actor {
                        address: None,
                        ..actor
                    },
                    summary,
                )
            })
        };
        ended.map(|(_, tally)| tally).filter_map(count).collect()
    }
}

impl Store {
    /// A refusal stands whether or not it can be recorded.
    pub fn append_refusal(&self, entry: Entry) {
        let entries = self.tallies.lock().note(Entry {
            outcome: Some(Outcome::Refused),
            ..entry
        });
        self.append_or_log(entries);
    }

    /// Writes the counts of the hours that are over, or that the daemon's stop ends.
    pub fn count_refusals(&self, is_stopping: bool) {
        let entries = self.tallies.lock().close(now_ms(), is_stopping);
        self.append_or_log(entries);
    }

    fn append_or_log(&self, entries: Vec<Entry>) {
        if !entries.is_empty()
            && let Err(problem) = self.append_all(entries)
        {
            tracing::error!("A refusal is not on record. {problem}");
        }
    }
}

#[cfg(test)]
mod tests {
    use migdeck_shared::api::Channel;

    use super::*;

    #[test]
    fn a_day_of_flooding_is_bounded_loses_no_count_and_hides_nobody_else() {
        for (kind, an_hour, rest) in [
            (EntryKind::FailedSignIn, 21, "3580 more sign-ins"),
            (EntryKind::Refusal, 601, "3000 more requests"),
        ] {
            let mut tallies = Tallies::default();
            let from = |second: u64| {
                Entry::new(
                    second * 1000,
                    kind,
                    Actor::unknown(Channel::Page, Some(format!("address {second}"))),
                    "One".into(),
                )
            };
            let mut entries: Vec<Entry> = (0..86_400)
                .flat_map(|second| tallies.note(from(second)))
                .collect();
            assert_eq!(
                tallies
                    .note(Entry {
                        actor: Actor::migdeck(Channel::Page),
                        ..from(86_399)
                    })
                    .len(),
                1
            );
            entries.extend(tallies.close(86_400_000, true));
            assert_eq!(entries.len(), 24 * an_hour);
            assert_eq!(
                entries
                    .iter()
                    .filter(|entry| entry
                        .summary
                        .starts_with(&format!("{rest} failed in the last 1 h")))
                    .count(),
                24
            );
            assert!(entries.iter().all(|entry| entry.summary.len() < 400));
        }
    }
}
