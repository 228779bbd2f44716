//! Which entries the address asks for. The filters are kept there, so a link shows the same entries.

use std::str::FromStr;

use migdeck_shared::api::{EntryKind, Outcome};

use crate::components::api_name;
use crate::navigation::{Navigator, Tab};
use crate::state::Explanation;
use crate::{address, api};

const TEXT_PARAMS: [&str; 4] = ["text", "actor", "gpu", "node"];
const OTHER_FILTER_PARAMS: [&str; 4] = ["kind", "outcome", "from", "to"];

#[derive(Clone, PartialEq)]
pub struct Search {
    /// The filters, as parameters of the API.
    pub filters: Vec<api::Param>,
    /// The id of the newest entry to show.
    pub first_entry: Option<i64>,
}

impl Search {
    /// Leaves out the parameters that `invalid_params` reports.
    pub fn in_address(navigator: Navigator) -> Self {
        let mut filters = Vec::new();
        for name in TEXT_PARAMS {
            filters.extend(navigator.param(name).map(|value| (name, value)));
        }
        if let Some(Ok(kind)) = parsed_param::<EntryKind>(navigator, "kind") {
            filters.push(("kind", api_name(kind)));
        }
        if let Some(Ok(outcome)) = parsed_param::<Outcome>(navigator, "outcome") {
            filters.push(("outcome", api_name(outcome)));
        }
        for (name, api_name) in [("from", "from_ms"), ("to", "to_ms")] {
            let time = navigator.time_param(name);
            filters.extend(time.map(|ms| (api_name, ms.to_string())));
        }
        Self {
            filters,
            first_entry: parsed_param(navigator, "entry").and_then(Result::ok),
        }
    }

    /// The id that all listed entries are below.
    pub fn end_id(&self) -> Option<i64> {
        self.first_entry.map(|id| id.saturating_add(1))
    }

    /// The API's parameters for the matching entries whose id is below `before`.
    pub fn params(&self, before: Option<i64>) -> Vec<api::Param> {
        let mut params = self.filters.clone();
        params.extend(before.map(|id| ("before", id.to_string())));
        params
    }
}

/// A warning for each parameter in the address that can't be used.
pub fn invalid_params(navigator: Navigator) -> Vec<Explanation> {
    let mut warnings = Vec::from_iter(navigator.invalid_time(&["from", "to"]));
    let mut warn = |value: String, expected: &str, advice: &str| {
        let cause = format!("\"{value:.40}\" in the address is not {expected}, so it is ignored.");
        warnings.push(Explanation::new(cause, advice));
    };
    if let Some(Err(value)) = parsed_param::<EntryKind>(navigator, "kind") {
        warn(value, "a kind of entry", "Choose a kind above.");
    }
    if let Some(Err(value)) = parsed_param::<Outcome>(navigator, "outcome") {
        warn(value, "an outcome", "Choose an outcome above.");
    }
    if let Some(Err(value)) = parsed_param::<i64>(navigator, "entry") {
        warn(
            value,
            "an entry number",
            "Check the link that you followed.",
        );
    }
    warnings
}

/// The error is the text that could not be parsed.
fn parsed_param<T: FromStr>(navigator: Navigator, name: &str) -> Option<Result<T, String>> {
    let value = navigator.param(name)?;
    Some(value.parse().map_err(|_| value.clone()))
}

/// The address of one entry, with the current filters.
pub fn entry_href(navigator: Navigator, id: i64) -> String {
    let mut params = Vec::new();
    for name in TEXT_PARAMS.into_iter().chain(OTHER_FILTER_PARAMS) {
        params.push((name, navigator.param(name).unwrap_or_default()));
    }
    params.push(("entry", id.to_string()));
    Tab::Audit.href() + &address::updated_query("", &params)
}
