//! The console's tabs with their paths, and the view state that is kept in the query string.

use leptos::ev;
use leptos::prelude::*;
use leptos_router::hooks::{use_location, use_navigate};
use leptos_router::{AsPath, NavigateOptions};

use crate::state::Explanation;
use crate::{address, browser};

/// The query parameter of the GPUs page that holds the text of the search box.
pub const SEARCH_PARAM: &str = "q";

/// A tab of the console. The daemon must serve each tab's path: see `backend/src/api/page.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    /// The GPUs on a node, and the fleet on a hub.
    Home,
    Rollouts,
    Layouts,
    Leases,
    Audit,
    Timeline,
    Usage,
    Settings,
}

impl AsPath for Tab {
    fn as_path(&self) -> &'static str {
        match self {
            Self::Home => "/",
            Self::Rollouts => "/rollouts",
            Self::Layouts => "/layouts",
            Self::Leases => "/leases",
            Self::Audit => "/audit",
            Self::Timeline => "/timeline",
            Self::Usage => "/usage",
            Self::Settings => "/settings",
        }
    }
}

impl Tab {
    /// The tabs that the header offers, in order.
    pub fn offered() -> &'static [Self] {
        use Tab::*;
        if address::is_hub() {
            &[Home, Rollouts, Usage, Audit, Settings]
        } else if address::is_node_of_hub() {
            // Access to a node is managed on its hub.
            &[Home, Layouts, Leases, Timeline, Usage, Audit]
        } else {
            &[Home, Layouts, Leases, Timeline, Usage, Audit, Settings]
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Home if address::is_hub() => "Fleet",
            Self::Home => "GPUs",
            Self::Rollouts => "Rollouts",
            Self::Layouts => "Layouts",
            Self::Leases => "Leases",
            Self::Audit => "Audit log",
            Self::Timeline => "Timeline",
            Self::Usage => "Usage",
            Self::Settings => "Settings",
        }
    }

    pub fn href(self) -> String {
        self.href_with(&[])
    }

    /// The tab's address with query parameters. Those with an empty value are left out.
    pub fn href_with(self, params: &[(&str, &str)]) -> String {
        address::with_base(self.as_path()) + &address::updated_query("", params)
    }

    /// The tab's address on one of this hub's nodes. That is a separate page, so a link to it
    /// needs `rel="external"`.
    pub fn href_on_node(self, node: &str, params: &[(&str, &str)]) -> String {
        let path = format!("/nodes/{node}{}", self.as_path());
        address::with_base(&path) + &address::updated_query("", params)
    }
}

/// The address that opens the audit log at one entry.
pub fn audit_entry_href(id: i64) -> String {
    Tab::Audit.href_with(&[("entry", &id.to_string())])
}

/// Reads and changes the current address. The root owns it, so a task may still use it after the
/// view that started the task has gone.
#[derive(Clone, Copy)]
pub struct Navigator {
    pathname: Memo<String>,
    /// The raw query string. The router's own map would percent-decode each value twice.
    search: Memo<String>,
    navigate: Callback<(String, NavigateOptions)>,
}

pub fn use_navigator() -> Navigator {
    expect_context()
}

impl Navigator {
    /// Must be called once, inside the `Router`.
    pub fn provide() -> Self {
        let location = use_location();
        let navigate = use_navigate();
        let navigator = Self {
            pathname: location.pathname,
            search: location.search,
            navigate: Callback::new(move |(href, options): (String, NavigateOptions)| {
                // Every address here already has the base path.
                navigate(
                    &href,
                    NavigateOptions {
                        resolve: false,
                        ..options
                    },
                );
            }),
        };
        window_event_listener(ev::popstate, move |_| navigator.record_current_address());
        provide_context(navigator);
        navigator
    }

    /// The router does not record where the browser's Forward button leads. Without this, a link
    /// to the address before that one would change the view but not the address bar.
    fn record_current_address(self) {
        if let Ok(href) = location().href() {
            let options = NavigateOptions {
                replace: true,
                scroll: false,
                ..NavigateOptions::default()
            };
            self.navigate.run((href, options));
        }
    }

    pub fn is_on(self, tab: Tab) -> bool {
        tab.href().trim_end_matches('/') == self.pathname.read().trim_end_matches('/')
    }

    pub fn open(self, tab: Tab) {
        self.navigate.run((tab.href(), NavigateOptions::default()));
    }

    /// Goes to another address in place of the current one, so that the Back button skips it.
    pub fn redirect(self, href: String) {
        let options = NavigateOptions {
            replace: true,
            ..NavigateOptions::default()
        };
        self.navigate.run((href, options));
    }

    /// The query string, with or without its `?`.
    pub fn query(self) -> String {
        self.search.get()
    }

    /// A query parameter, unless it is missing or empty.
    pub fn param(self, name: &str) -> Option<String> {
        address::query_param(&self.search.read(), name)
    }

    /// A query parameter that holds a time, in milliseconds since the Unix epoch.
    pub fn time_param(self, name: &str) -> Option<u64> {
        browser::parse_time(&self.param(name)?)
    }

    /// A warning about the first of these parameters that is set to something other than a time.
    pub fn invalid_time(self, names: &[&str]) -> Option<Explanation> {
        let value = names
            .iter()
            .filter_map(|name| self.param(name))
            .find(|value| browser::parse_time(value).is_none())?;
        Some(Explanation::new(
            format!("\"{value:.40}\" in the address is not a time, and is left out."),
            "Choose one above, or write it like 2026-03-06T14:05Z.",
        ))
    }

    /// Shows a tab with one query parameter, without a new entry in the browser's history for each
    /// value. It is for fields that are applied as the user types.
    pub fn replace_param(self, tab: Tab, name: &str, value: &str) {
        let options = NavigateOptions {
            replace: untrack(|| self.is_on(tab)),
            scroll: false,
            ..NavigateOptions::default()
        };
        self.navigate
            .run((tab.href_with(&[(name, value)]), options));
    }

    /// Sets query parameters, and keeps the scroll position. An empty value removes its parameter.
    pub fn set_params(self, params: &[(&str, &str)]) {
        let query = address::updated_query(&self.search.get_untracked(), params);
        let options = NavigateOptions {
            scroll: false,
            ..NavigateOptions::default()
        };
        self.navigate
            .run((self.pathname.get_untracked() + &query, options));
    }
}
