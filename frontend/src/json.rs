//! JSON, through the browser's own parser.

use js_sys::{JSON, Number, Object, Reflect};
use migdeck_shared::api::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_wasm_bindgen::{Serializer, from_value};
use wasm_bindgen::{JsCast, JsValue};

pub fn read<T: DeserializeOwned>(text: &str) -> Option<T> {
    typed(&JSON::parse(text).ok()?)
}

/// Serde's way with a tag would copy the whole message first, and needs a second reader for every type in it.
pub fn read_message(text: &str) -> Option<Message> {
    let message = JSON::parse(text).ok()?;
    match Reflect::get(&message, &"type".into())
        .ok()?
        .as_string()?
        .as_str()
    {
        "snapshot" => typed(&message).map(Message::Snapshot),
        "update" => typed(&message).map(Message::Update),
        _ => None,
    }
}

pub fn write(value: &impl Serialize) -> Option<String> {
    JSON::stringify(&value.serialize(&Serializer::json_compatible()).ok()?)
        .ok()?
        .as_string()
}

fn typed<T: DeserializeOwned>(value: &JsValue) -> Option<T> {
    loop {
        match from_value(value.clone()) {
            Err(_) if lower_huge_numbers(value) => {}
            answer => return answer.ok(),
        }
    }
}

/// The API takes any `u64`, and one that JavaScript can't hold must not cost everyone the page. Says if it found any.
fn lower_huge_numbers(value: &JsValue) -> bool {
    let Some(object) = value.dyn_ref::<Object>() else {
        return false;
    };
    let mut found = false;
    for key in Object::keys(object).iter() {
        let inner = Reflect::get(object, &key).unwrap_or_default();
        found |= match inner
            .as_f64()
            .is_some_and(|number| number > Number::MAX_SAFE_INTEGER)
        {
            true => Reflect::set(object, &key, &Number::MAX_SAFE_INTEGER.into()) == Ok(true),
            false => lower_huge_numbers(&inner),
        };
    }
    found
}
