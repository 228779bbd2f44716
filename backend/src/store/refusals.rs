//! Recording refusals and failed sign-ins.
//!
//! Anyone can cause these, and entries are never deleted. So each name gets a limited number of
//! entries in an hour, and then one more that counts the rest. A flood from one name doesn't hide
//! the refusals of another.

use std::collections::{BTreeSet, HashMap};

use migdeck_shared::api::{Actor, Entry, EntryKind, Outcome};
use migdeck_shared::text;

use super::Store;
use crate::clock::now_ms;

const WINDOW_MS: u64 = 60 * 60 * 1000;
const MAX_FAILED_SIGN_INS_PER_WINDOW: usize = 20;
const MAX_REFUSALS_PER_WINDOW: usize = 600;
const MAX_ADDRESSES: usize = 10;
/// A message may quote what was sent, which can be long.
const MAX_MESSAGE_CHARS: usize = 1000;

impl Store {
    /// Records a refusal. A failure is only logged: the refusal stands either way.
    pub fn append_refusal(&self, entry: Entry) {
        let entries = self.refusals.lock().add(Entry {
            outcome: Some(Outcome::Refused),
            ..entry
        });
        self.append_or_log(entries);
    }

    /// Writes the counts of the hours that are over, or of all hours if the daemon is stopping.
    pub fn flush_refusal_counts(&self, is_stopping: bool) {
        let entries = self.refusals.lock().close_windows(now_ms(), is_stopping);
        self.append_or_log(entries);
    }

    fn append_or_log(&self, entries: Vec<Entry>) {
        if !entries.is_empty()
            && let Err(problem) = self.append_all(entries)
        {
            tracing::error!("A refusal could not be recorded. {problem}");
        }
    }
}

/// Decides which refusals get an entry of their own, and counts the others.
#[derive(Default)]
pub(super) struct RefusalLimiter(HashMap<WindowKey, Window>);

/// A name's failed sign-ins are counted apart from its other refusals.
#[derive(PartialEq, Eq, Hash)]
struct WindowKey {
    name: String,
    is_sign_in: bool,
}

/// The hour that starts with a name's first refusal.
struct Window {
    started_at_ms: u64,
    kind: EntryKind,
    actor: Actor,
    count: usize,
    /// Where the refusals that got no entry came from.
    addresses: BTreeSet<String>,
}

impl RefusalLimiter {
    /// Counts one refusal, and returns the entries to write now.
    fn add(&mut self, mut entry: Entry) -> Vec<Entry> {
        let mut entries = self.close_windows(entry.at_ms, false);
        let key = WindowKey {
            name: entry.actor.name.clone(),
            is_sign_in: entry.kind == EntryKind::FailedSignIn,
        };
        let window = self.0.entry(key).or_insert_with(|| Window::new(&entry));
        window.count += 1;
        if window.count > window.limit() {
            if window.addresses.len() < MAX_ADDRESSES {
                let address = entry.actor.address.unwrap_or_else(|| "the socket".into());
                window.addresses.insert(address);
            }
            return entries;
        }
        if window.count == window.limit() {
            entry.summary += "; more in this hour are only counted";
        }
        if let Some(problem) = &mut entry.problem {
            problem.message = problem.message.chars().take(MAX_MESSAGE_CHARS).collect();
        }
        entries.push(entry);
        entries
    }

    /// Ends the windows that are over, or all of them. Returns the entries with their counts.
    fn close_windows(&mut self, now_ms: u64, close_all: bool) -> Vec<Entry> {
        self.0
            .extract_if(|_, window| close_all || now_ms.abs_diff(window.started_at_ms) >= WINDOW_MS)
            .filter_map(|(_, window)| window.into_summary(now_ms))
            .collect()
    }
}

impl Window {
    fn new(first: &Entry) -> Self {
        Self {
            started_at_ms: first.at_ms,
            kind: first.kind,
            actor: first.actor.clone(),
            count: 0,
            addresses: BTreeSet::new(),
        }
    }

    fn limit(&self) -> usize {
        if self.kind == EntryKind::FailedSignIn {
            MAX_FAILED_SIGN_INS_PER_WINDOW
        } else {
            MAX_REFUSALS_PER_WINDOW
        }
    }

    /// The entry that counts the refusals over the limit, if there were any.
    fn into_summary(self, now_ms: u64) -> Option<Entry> {
        if self.count <= self.limit() {
            return None;
        }
        let noun = if self.kind == EntryKind::FailedSignIn {
            "more sign-in"
        } else {
            "more request"
        };
        let summary = format!(
            "{} failed in the last {}, from {}",
            text::count(self.count - self.limit(), noun),
            text::duration(now_ms.saturating_sub(self.started_at_ms)),
            text::list(self.addresses, "and")
        );
        let actor = Actor {
            address: None,
            ..self.actor
        };
        Some(Entry {
            outcome: Some(Outcome::Refused),
            ..Entry::new(now_ms, self.kind, actor, summary)
        })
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
            let mut limiter = RefusalLimiter::default();
            let from = |second: u64| {
                Entry::new(
                    second * 1000,
                    kind,
                    Actor::unknown(Channel::Page, Some(format!("address {second}"))),
                    "One".into(),
                )
            };
            let mut entries: Vec<Entry> = (0..86_400)
                .flat_map(|second| limiter.add(from(second)))
                .collect();
            assert_eq!(
                limiter
                    .add(Entry {
                        actor: Actor::migdeck(Channel::Page),
                        ..from(86_399)
                    })
                    .len(),
                1
            );
            entries.extend(limiter.close_windows(86_400_000, true));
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
