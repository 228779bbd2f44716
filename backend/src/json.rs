//! JSON that is safe to show in a terminal. serde_json leaves some controls as they are; here all are escaped.

use migdeck_shared::text::is_unsafe;
use serde::Serialize;

pub fn line(value: &impl Serialize) -> String {
    escaped(serde_json::to_string(value).unwrap_or_default())
}

pub fn pretty(value: &impl Serialize) -> String {
    escaped(serde_json::to_string_pretty(value).unwrap_or_default())
}

/// What the API calls a variant of an enum.
pub fn variant_name(value: impl Serialize) -> Option<String> {
    Some(serde_json::to_value(value).ok()?.as_str()?.to_owned())
}

fn escaped(json: String) -> String {
    // The only line breaks left are those between values.
    let needs_it = |letter: char| letter != '\n' && is_unsafe(letter);
    if !json.contains(needs_it) {
        return json;
    }
    json.chars()
        .map(|letter| {
            if needs_it(letter) {
                format!("\\u{:04x}", letter as u32)
            } else {
                letter.into()
            }
        })
        .collect()
}
