//! Small pieces of the browser's API.

use leptos::prelude::{document, request_animation_frame, window};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::HtmlElement;

use crate::address;

pub fn element(id: &str) -> Option<HtmlElement> {
    document().get_element_by_id(id)?.dyn_into().ok()
}

/// Waits for the next frame, since the element may be about to appear.
pub fn focus_soon(id: String) {
    request_animation_frame(move || _ = element(&id).map(|element| element.focus()));
}

/// Kept for this tab and this node, across reloads.
pub fn recall<T: DeserializeOwned>(key: &str) -> Option<T> {
    serde_json::from_str(
        &window()
            .session_storage()
            .ok()??
            .get_item(&(address::base() + key))
            .ok()??,
    )
    .ok()
}

pub fn remember(key: &str, value: &impl Serialize) {
    if let (Ok(Some(storage)), Ok(json)) =
        (window().session_storage(), serde_json::to_string(value))
    {
        let _ = storage.set_item(&(address::base() + key), &json);
    }
}

pub fn now_ms() -> u64 {
    js_sys::Date::now() as u64
}

/// "2026-03-09 14:05:31", in the browser's time zone.
pub fn local_time(ms: u64) -> String {
    let date = js_sys::Date::new(&JsValue::from_f64(ms as f64));
    let day = format!(
        "{}-{:02}-{:02}",
        date.get_full_year(),
        date.get_month() + 1,
        date.get_date()
    );
    format!(
        "{day} {:02}:{:02}:{:02}",
        date.get_hours(),
        date.get_minutes(),
        date.get_seconds()
    )
}

/// As addresses carry a time: in UTC, so that a link means the same to everyone.
pub fn utc_time(ms: u64) -> String {
    String::from(js_sys::Date::new(&JsValue::from_f64(ms as f64)).to_iso_string())
        .replace(".000Z", "Z")
}

/// A time without an offset is in the browser's zone.
pub fn parse_time(text: &str) -> Option<u64> {
    // Browsers read a day alone as UTC, and guess at much that is no ISO time.
    let text = if text.len() == 10 {
        format!("{text}T00:00")
    } else {
        text.to_owned()
    };
    Some(js_sys::Date::parse(&text))
        .filter(|_| text.get(4..5) == Some("-"))
        .filter(|ms| ms.is_finite())
        .map(|ms| ms as u64)
}

pub fn time_zone() -> String {
    let options = js_sys::Intl::DateTimeFormat::new(&js_sys::Array::new(), &js_sys::Object::new())
        .resolved_options();
    js_sys::Reflect::get(&options, &"timeZone".into())
        .ok()
        .and_then(|zone| zone.as_string())
        .unwrap_or_else(|| "local time".into())
}

/// Browsers offer the clipboard only over HTTPS and on loopback.
pub async fn copy(text: &str) -> bool {
    window().is_secure_context()
        && wasm_bindgen_futures::JsFuture::from(window().navigator().clipboard().write_text(text))
            .await
            .is_ok()
}

/// What the daemon wrote into the page's head: its `build`, or its `base`.
pub fn meta(name: &str) -> Option<String> {
    document()
        .query_selector(&format!("meta[name=migdeck-{name}]"))
        .ok()??
        .get_attribute("content")
}
