//! Writes JSON that is safe to show in a terminal. serde_json leaves some control characters as
//! they are, and this module escapes those too.

use migdeck_shared::text::is_unsafe;
use serde::Serialize;

/// The value as JSON on one line.
pub fn line(value: &impl Serialize) -> String {
    escape_controls(or_empty(serde_json::to_string(value)))
}

/// The value as indented JSON.
pub fn pretty(value: &impl Serialize) -> String {
    escape_controls(or_empty(serde_json::to_string_pretty(value)))
}

/// The name of an enum's variant in the API. `None` if the value is not serialised as a string.
pub fn variant_name(value: impl Serialize) -> Option<String> {
    Some(serde_json::to_value(value).ok()?.as_str()?.to_owned())
}

fn or_empty(json: serde_json::Result<String>) -> String {
    json.unwrap_or_else(|error| {
        tracing::warn!(%error, "Could not write a value as JSON");
        String::new()
    })
}

fn escape_controls(json: String) -> String {
    if !json.contains(needs_escape) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if needs_escape(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn needs_escape(character: char) -> bool {
    // serde_json has escaped the line breaks inside strings. The others are between values.
    character != '\n' && is_unsafe(character)
}
