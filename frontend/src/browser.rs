//! Small wrappers around the browser's API: elements, storage, time and the clipboard.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use js_sys::{Array, Date, Intl, Object, Reflect};
use leptos::prelude::{document, request_animation_frame, window};
use migdeck_shared::Problem;
use migdeck_shared::names::time::{self, Direction, ParsedTime};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::JsFuture;
use web_sys::{HtmlElement, Storage};

use crate::address;

static ZONE: LazyLock<TimeZone> =
    LazyLock::new(|| TimeZone::get(&time_zone()).unwrap_or_else(|_| current_offset()));

pub fn element(id: &str) -> Option<HtmlElement> {
    document().get_element_by_id(id)?.dyn_into().ok()
}

/// Focuses an element on the next frame, because it may not have been rendered yet.
pub fn focus_soon(id: impl Into<String>) {
    let id = id.into();
    request_animation_frame(move || {
        if let Some(element) = element(&id) {
            let _ = element.focus();
        }
    });
}

/// A value that the daemon wrote into the page's head: `build`, `base` or `hub`.
pub fn meta(name: &str) -> Option<String> {
    let selector = format!("meta[name=migdeck-{name}]");
    document()
        .query_selector(&selector)
        .ok()??
        .get_attribute("content")
}

/// Keeps a value across reloads of this browser tab. Each node of a hub has its own values.
pub fn save(key: &str, value: &impl Serialize) {
    if let Some(storage) = session_storage()
        && let Ok(json) = serde_json::to_string(value)
        && let Err(error) = storage.set_item(&storage_key(key), &json)
    {
        leptos::logging::log!("{key} could not be saved: {error:?}");
    }
}

/// Reads what `save` kept.
pub fn load<T: DeserializeOwned>(key: &str) -> Option<T> {
    let json = session_storage()?.get_item(&storage_key(key)).ok()??;
    serde_json::from_str(&json).ok()
}

fn session_storage() -> Option<Storage> {
    window().session_storage().ok()?
}

fn storage_key(key: &str) -> String {
    address::base() + key
}

/// Returns whether it worked. Browsers offer the clipboard only over HTTPS and on loopback.
pub async fn copy_to_clipboard(text: &str) -> bool {
    if !window().is_secure_context() {
        return false;
    }
    let written = window().navigator().clipboard().write_text(text);
    JsFuture::from(written).await.is_ok()
}

pub fn now_ms() -> u64 {
    Date::now() as u64
}

fn date(ms: u64) -> Date {
    Date::new(&JsValue::from_f64(ms as f64))
}

/// Formats a time like `2026-03-09 14:05`, in the browser's time zone.
pub fn local_minute(ms: u64) -> String {
    let date = date(ms);
    format!(
        "{}-{:02}-{:02} {:02}:{:02}",
        date.get_full_year(),
        date.get_month() + 1,
        date.get_date(),
        date.get_hours(),
        date.get_minutes()
    )
}

/// Formats a time like `2026-03-09 14:05:31`, in the browser's time zone.
pub fn local_time(ms: u64) -> String {
    format!("{}:{:02}", local_minute(ms), date(ms).get_seconds())
}

/// The date and the time of day that a moment has in the browser's time zone.
pub fn to_local(ms: u64) -> DateTime {
    let moment = Timestamp::from_millisecond(ms as i64).unwrap_or(Timestamp::MAX);
    ZONE.to_datetime(moment)
}

/// The reverse of `to_local`. Times before 1970 become zero.
pub fn from_local(time: DateTime) -> u64 {
    let moment = ZONE.to_timestamp(time).unwrap_or(Timestamp::MAX);
    u64::try_from(moment.as_millisecond()).unwrap_or(0)
}

/// Formats a time in the browser's time zone, with a pattern of `strftime`.
pub fn format_local(ms: u64, pattern: &str) -> String {
    to_local(ms).strftime(pattern).to_string()
}

/// "9 Mar 2026, 14:05 – 18:00", or "2 Mar, 00:00 – 9 Mar 2026, 14:05".
pub fn local_range(from_ms: u64, to_ms: u64) -> String {
    let (from, to) = (to_local(from_ms), to_local(to_ms));
    let (from_pattern, to_pattern) = if from.date() == to.date() {
        ("%-d %b %Y, %H:%M", "%H:%M")
    } else if from.year() == to.year() {
        ("%-d %b, %H:%M", "%-d %b %Y, %H:%M")
    } else {
        ("%-d %b %Y, %H:%M", "%-d %b %Y, %H:%M")
    };
    format!(
        "{} – {}",
        from.strftime(from_pattern),
        to.strftime(to_pattern)
    )
}

/// Formats a time for an address. It is in UTC, so that a link means the same to everyone.
pub fn utc_time(ms: u64) -> String {
    String::from(date(ms).to_iso_string()).replace(".000Z", "Z")
}

/// Reads a time as the command line does, with the browser's clock and time zone.
pub fn read_time(text: &str, direction: Direction) -> Result<ParsedTime, Problem> {
    read_time_at(text, direction, now_ms())
}

/// Like `read_time`, but "5pm" and "2h" are counted from `origin_ms`.
pub fn read_time_at(
    text: &str,
    direction: Direction,
    origin_ms: u64,
) -> Result<ParsedTime, Problem> {
    let now = Timestamp::from_millisecond(origin_ms as i64).map_err(Problem::internal)?;
    time::parse(text, &now.to_zoned_datetime(ZONE.clone()), direction)
}

/// Reads a time in the page's address.
pub fn parse_time(text: &str) -> Option<u64> {
    read_time(text, Direction::Past)
        .ok()
        .map(ParsedTime::start_ms)
}

/// Stands in for a time zone that has no name.
fn current_offset() -> TimeZone {
    let seconds = -60.0 * Date::new_0().get_timezone_offset();
    TimeZone::fixed(Offset::from_seconds(seconds as i32).unwrap_or(Offset::UTC))
}

/// The name of the browser's time zone, if the time zone database has it.
pub fn known_time_zone() -> Option<&'static str> {
    ZONE.iana_name()
}

/// The name of the browser's time zone, such as `Europe/Berlin`.
pub fn time_zone() -> String {
    let options = Intl::DateTimeFormat::new(&Array::new(), &Object::new()).resolved_options();
    Reflect::get(&options, &"timeZone".into())
        .ok()
        .and_then(|zone| zone.as_string())
        .unwrap_or_else(|| "local time".into())
}
