//! The page's addresses: the sub-path that a proxy may put before them, and the view state in their query.

use migdeck_shared::draft::DropRefusal;
use web_sys::UrlSearchParams;

use crate::browser;
use crate::prelude::*;
use crate::routing::Route;

/// Empty, or like `/migdeck`.
pub fn base() -> String {
    browser::meta("base").unwrap_or_default()
}

/// The fleet's address, if a hub serves this page.
pub fn hub() -> Option<String> {
    browser::meta("hub").filter(|hub| !hub.is_empty())
}

/// Whether this is the hub's own page, and not one of its nodes'.
pub fn is_hub() -> bool {
    hub() == Some(of("/"))
}

/// On a hub. It is another page, so a link to it needs `rel="external"`.
pub fn of_node(name: &str, path: &str) -> String {
    of(&format!("/nodes/{name}{path}"))
}

pub fn of(path: &str) -> String {
    base() + path
}

pub fn is(path: &str, pathname: &str) -> bool {
    of(path).trim_end_matches('/') == pathname.trim_end_matches('/')
}

pub fn with(path: &str, pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    changed(&of(path), "", pairs)
}

pub fn of_entry(id: i64) -> String {
    with("/audit", [("entry", id.to_string())])
}

pub fn value(search: &str, name: &str) -> Option<String> {
    UrlSearchParams::new_with_str(search)
        .ok()?
        .get(name)
        .filter(|value| !value.is_empty())
}

/// An empty value takes its name out.
fn changed(
    pathname: &str,
    search: &str,
    pairs: impl IntoIterator<Item = (&'static str, String)>,
) -> String {
    let query = UrlSearchParams::new_with_str(search).map_or(String::new(), |query| {
        pairs.into_iter().for_each(|(name, value)| {
            if value.is_empty() {
                query.delete(name)
            } else {
                query.set(name, &value)
            }
        });
        String::from(query.to_string()).replace("%3A", ":")
    });
    if query.is_empty() {
        pathname.to_owned()
    } else {
        format!("{pathname}?{query}")
    }
}

/// The query of the address that is shown.
#[derive(Clone, Copy)]
pub struct Query(Route);

impl Query {
    pub fn current() -> Self {
        Self(Route::current())
    }

    pub fn get(self, name: &str) -> Option<String> {
        value(&self.0.search.read(), name)
    }

    pub fn time(self, name: &str) -> Option<u64> {
        browser::parse_time(&self.get(name)?)
    }

    /// Says so if the address has something else where a time belongs.
    pub fn bad_time(self, names: &[&str]) -> Option<DropRefusal> {
        let written = names
            .iter()
            .find_map(|name| self.get(name).filter(|_| self.time(name).is_none()))?;
        Some(DropRefusal {
            cause: format!("\"{written:.40}\" in the address is not a time, and is left out."),
            advice: "Choose one above, or write it like 2026-03-06T14:05Z.".into(),
        })
    }

    pub fn set(self, pairs: impl IntoIterator<Item = (&'static str, String)>) {
        self.0.go(&changed(
            &self.0.pathname.get_untracked(),
            &self.0.search.get_untracked(),
            pairs,
        ));
    }

    /// To another of the console's pages.
    pub fn leave_for(self, path: &str) {
        self.0.open(&of(path));
    }
}
