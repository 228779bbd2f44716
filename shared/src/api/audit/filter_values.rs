//! Parses the values of the `kind` and `outcome` filters, for flags and query strings alike.

use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::EntryKind;
use crate::api::Outcome;
use crate::text;

impl FromStr for EntryKind {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        // A hub's copies may have this kind, but it is not offered.
        if written == Self::Unknown.label() {
            return Ok(Self::Unknown);
        }
        find_by_label(written, &Self::ALL, Self::label)
    }
}

impl FromStr for Outcome {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        find_by_label(written, &Self::ALL, Self::label)
    }
}

/// Ignores case, and takes `-` or `_` for a space.
fn find_by_label<T: Copy>(
    written: &str,
    values: &[T],
    label: fn(T) -> &'static str,
) -> Result<T, String> {
    let wanted = written.replace(['-', '_'], " ");
    let found = values
        .iter()
        .find(|value| label(**value).eq_ignore_ascii_case(&wanted));
    found.copied().ok_or_else(|| {
        let choices = values.iter().map(|value| label(*value).replace(' ', "_"));
        format!("choose {}", text::list(choices, "or"))
    })
}

pub fn parse_optional<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = String>,
{
    let written = Option::<String>::deserialize(deserializer)?;
    let value = written.as_deref().map(str::parse).transpose();
    value.map_err(serde::de::Error::custom)
}
