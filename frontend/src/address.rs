//! Where the page is served, and query strings.

use web_sys::UrlSearchParams;

use crate::browser;

/// The prefix of every path: empty, a proxy's sub-path such as `/migdeck`, or a node's path on a
/// hub such as `/nodes/gpu-1`.
pub fn base() -> String {
    browser::meta("base").unwrap_or_default()
}

pub fn with_base(path: &str) -> String {
    base() + path
}

/// The address of the fleet's page, if a hub serves this page.
pub fn hub() -> Option<String> {
    browser::meta("hub").filter(|hub| !hub.is_empty())
}

/// Whether this is a hub's own page.
pub fn is_hub() -> bool {
    hub() == Some(with_base("/"))
}

/// Whether this is a node's page, served through a hub.
pub fn is_node_of_hub() -> bool {
    hub().is_some() && !is_hub()
}

/// A parameter of a query string, unless it is missing or empty.
pub fn query_param(query: &str, name: &str) -> Option<String> {
    UrlSearchParams::new_with_str(query)
        .ok()?
        .get(name)
        .filter(|value| !value.is_empty())
}

/// Sets parameters in a query string. An empty value removes its parameter. The result starts
/// with `?`, or is empty.
pub fn updated_query(query: &str, params: &[(&str, impl AsRef<str>)]) -> String {
    let Ok(query) = UrlSearchParams::new_with_str(query) else {
        return String::new();
    };
    for (name, value) in params {
        match value.as_ref() {
            "" => query.delete(name),
            value => query.set(name, value),
        }
    }
    // Colons need no escaping, and times are easier to read without it.
    let query = String::from(query.to_string()).replace("%3A", ":");
    if query.is_empty() {
        query
    } else {
        format!("?{query}")
    }
}
