//! Loads the audit entries that the address asks for, one page at a time.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, Entry};

use super::filters::filter_params;
use crate::api;
use crate::navigation::use_navigator;
use crate::state::use_app;

/// Which entries the address asks for.
#[derive(Clone, PartialEq)]
pub struct Search {
    filters: Vec<api::Param>,
    /// The id of the newest entry to show.
    pub first_entry: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct EntryList {
    pub search: Memo<Search>,
    pub problem: RwSignal<Option<Problem>>,
    /// All the pages that have been loaded for `search`, joined into one.
    loaded: RwSignal<Option<AuditPage>>,
}

impl EntryList {
    /// Loads the first page, and loads it again after each new entry.
    pub fn new() -> Self {
        let live = use_app().live;
        let navigator = use_navigator();
        let list = Self {
            search: Memo::new(move |_| Search {
                filters: filter_params(navigator),
                first_entry: navigator.param("entry").and_then(|id| id.parse().ok()),
            }),
            problem: RwSignal::new(None),
            loaded: RwSignal::new(None),
        };
        Effect::new(move |previous: Option<Search>| {
            let search = list.search.get();
            if previous.as_ref() != Some(&search) {
                list.loaded.set(None);
            }
            live.last_entry.get();
            list.load(search.first_entry.map(|id| id.saturating_add(1)));
            search
        });
        list
    }

    pub fn entries(self) -> Vec<Entry> {
        self.loaded
            .get()
            .map(|page| page.entries)
            .unwrap_or_default()
    }

    /// Whether the daemon has answered that there are no entries.
    pub fn is_empty(self) -> bool {
        self.loaded
            .read()
            .as_ref()
            .is_some_and(|page| page.entries.is_empty())
    }

    pub fn has_older(self) -> bool {
        self.next_cursor().is_some()
    }

    pub fn load_older(self) {
        self.load(untrack(|| self.next_cursor()));
    }

    fn next_cursor(self) -> Option<i64> {
        self.loaded.read().as_ref()?.next
    }

    /// Loads the entries that are older than the entry `before`, or else the newest ones.
    fn load(self, before: Option<i64>) {
        let search = self.search.get_untracked();
        let mut params = search.filters.clone();
        params.extend(before.map(|id| ("before", id.to_string())));
        spawn_local(async move {
            let answer = api::audit(&params).await;
            // The user may have changed the search or left the page in the meantime.
            if self.search.try_get_untracked() != Some(search) {
                return;
            }
            match answer {
                Ok(page) => {
                    self.loaded.update(|loaded| merge(loaded, page, before));
                    self.problem.set(None);
                }
                Err(problem) => self.problem.set(Some(problem)),
            }
        });
    }
}

/// Joins a page to either end of the loaded entries. A page that would leave a gap replaces them,
/// so that the list never skips an entry.
fn merge(loaded: &mut Option<AuditPage>, page: AuditPage, before: Option<i64>) {
    match loaded {
        Some(loaded) if before.is_some() && before == loaded.next => {
            loaded.entries.extend(page.entries);
            loaded.next = page.next;
        }
        Some(loaded) if page.entries.iter().any(|entry| contains(loaded, entry)) => {
            let newer: Vec<Entry> = page
                .entries
                .into_iter()
                .take_while(|entry| !contains(loaded, entry))
                .collect();
            loaded.entries.splice(..0, newer);
        }
        _ => *loaded = Some(page),
    }
}

fn contains(page: &AuditPage, entry: &Entry) -> bool {
    page.entries.iter().any(|other| other.id == entry.id)
}
