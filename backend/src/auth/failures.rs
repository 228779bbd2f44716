//! Putting failed sign-ins on record. Entries are never deleted, so an hour gets only so many, and one more that
//! counts the rest.

use std::collections::BTreeSet;

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, Outcome};
use migdeck_shared::{Code, Problem, text};

use super::Auth;
use crate::clock::now_ms;

const HOUR_MS: u64 = 60 * 60 * 1000;
const ENTRIES_AN_HOUR: usize = 20;
const MOST_SOURCES: usize = 10;
/// An OIDC provider's words are quoted, and anyone can send them.
const MOST_MESSAGE_CHARS: usize = 300;

#[derive(Default)]
pub struct Failures {
    hour_began_ms: u64,
    count: usize,
    /// Of those that got no entry.
    sources: BTreeSet<String>,
}

impl Failures {
    /// The entries to write for one more failure.
    fn note(&mut self, entry: Entry) -> Vec<Entry> {
        let mut entries = Vec::from_iter(self.close(entry.at_ms, false));
        if self.count == 0 {
            self.hour_began_ms = entry.at_ms;
        }
        self.count += 1;
        if self.count <= ENTRIES_AN_HOUR {
            let last = if self.count == ENTRIES_AN_HOUR { "; more in this hour are only counted" } else { "" };
            entries.push(Entry { summary: format!("{}{last}", entry.summary), ..entry });
        } else if self.sources.len() < MOST_SOURCES {
            let Actor { name, address, .. } = entry.actor;
            self.sources.insert(format!("{name} at {}", address.as_deref().unwrap_or("the socket")));
        }
        entries
    }

    /// Ends the hour if it is over, or `at_once`.
    fn close(&mut self, now_ms: u64, at_once: bool) -> Option<Entry> {
        let Self { hour_began_ms, count, sources } =
            (at_once || now_ms.abs_diff(self.hour_began_ms) >= HOUR_MS).then(|| std::mem::take(self))?;
        let summary = format!(
            "{} failed in the last {}, among them {}",
            text::count(count.checked_sub(ENTRIES_AN_HOUR).filter(|&more| more > 0)?, "more sign-in"),
            text::duration(now_ms.saturating_sub(hour_began_ms)),
            text::list(sources, "and")
        );
        Some(Entry {
            outcome: Some(Outcome::Refused),
            ..Entry::new(now_ms, EntryKind::FailedSignIn, Actor::unknown(Channel::Daemon, None), summary)
        })
    }
}

impl Auth {
    /// Records a failed sign-in, and hands its problem on even if that fails.
    pub(super) fn turn_away(&self, who: Actor, what: &str, problem: Problem) -> Problem {
        if problem.code != Code::Store {
            let recorded = Problem { message: format!("{:.MOST_MESSAGE_CHARS$}", problem.message), ..problem.clone() };
            let entry = Entry::new(now_ms(), EntryKind::FailedSignIn, who, format!("{what} was refused"));
            let entries =
                self.failures.lock().note(Entry { outcome: Some(Outcome::Refused), problem: Some(recorded), ..entry });
            self.record_failures(entries);
        }
        problem
    }

    /// Writes the count of an hour that is over, or that the daemon's stop ends.
    pub fn count_failures(&self, is_stopping: bool) {
        let entry = self.failures.lock().close(now_ms(), is_stopping);
        self.record_failures(Vec::from_iter(entry));
    }

    fn record_failures(&self, entries: Vec<Entry>) {
        if !entries.is_empty()
            && let Err(problem) = self.store.append_all(entries)
        {
            tracing::error!("A failed sign-in is not on record. {problem}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_flooding_makes_21_entries_an_hour_and_loses_no_count() {
        let mut failures = Failures::default();
        let from = |second: u64| Actor::unknown(Channel::Page, Some(format!("address {second}")));
        let mut entries: Vec<Entry> = (0..86_400)
            .flat_map(|second| {
                failures.note(Entry::new(second * 1000, EntryKind::FailedSignIn, from(second), "One".into()))
            })
            .collect();
        entries.extend(failures.close(86_400_000, true));
        assert_eq!(entries.len(), 24 * 21);
        assert_eq!(
            entries
                .iter()
                .filter(|entry| entry.summary.starts_with("3580 more sign-ins failed in the last 1 h"))
                .count(),
            24
        );
        assert!(entries.iter().all(|entry| entry.summary.len() < 400));
    }
}
