//! Presets as a mig-parted file, with its order of keys. The format has no positions, so only counts are written.

use std::collections::BTreeMap;

use migdeck_shared::Mode;
use migdeck_shared::preset::{Preset, PresetEntry};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct File<'a> {
    version: &'static str,
    mig_configs: BTreeMap<&'a str, Vec<Written>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    #[serde(skip_serializing_if = "Value::is_null")]
    device_filter: Value,
    devices: Value,
    mig_enabled: bool,
    mig_devices: BTreeMap<String, u32>,
}

fn file(presets: &[Preset]) -> File<'_> {
    let written = |entry: &PresetEntry| Written {
        device_filter: match &entry.filters[..] {
            [] => Value::Null,
            [only] => only.to_string().into(),
            several => several.iter().map(ToString::to_string).collect(),
        },
        devices: entry
            .gpus
            .as_ref()
            .map_or(json!("all"), |indices| json!(indices)),
        mig_enabled: entry.mode == Mode::On,
        mig_devices: entry.counts(),
    };
    File {
        version: "v1",
        mig_configs: presets
            .iter()
            .map(|preset| {
                (
                    preset.name.as_str(),
                    preset.entries.iter().map(written).collect(),
                )
            })
            .collect(),
    }
}

pub fn to_json(presets: &[Preset]) -> String {
    crate::json::pretty(&file(presets))
}

pub fn to_yaml(presets: &[Preset]) -> String {
    let File {
        version,
        mig_configs,
    } = file(presets);
    let mut out = format!("version: {version}\nmig-configs:\n");
    for (name, entries) in mig_configs {
        out += &format!("  {}:\n", key(name));
        for Written {
            device_filter,
            devices,
            mig_enabled,
            mig_devices,
        } in entries
        {
            let flow = |value: &Value| value.to_string().replace(',', ", ");
            let filter = if device_filter.is_null() {
                String::new()
            } else {
                format!("device-filter: {}\n    ", flow(&device_filter))
            };
            let counts: String = mig_devices
                .iter()
                .map(|(name, count)| format!("\n      {}: {count}", key(name)))
                .collect();
            let (devices, counts) = (
                flow(&devices).replace('"', ""),
                if counts.is_empty() { " {}" } else { &counts },
            );
            out += &format!(
                "  - {filter}devices: {devices}\n    mig-enabled: {mig_enabled}\n    mig-devices:{counts}\n"
            );
        }
    }
    out
}

/// Quoted, unless every reader of YAML takes it for text as it is.
fn key(name: &str) -> String {
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
        || (name.starts_with(|first: char| first.is_ascii_digit()) && name.contains("g."));
    let is_plain = is_word
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "._+-".contains(letter));
    let is_keyword = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
        .contains(&name.to_lowercase().as_str());
    if is_plain && !is_keyword {
        name.to_owned()
    } else {
        crate::json::line(&name)
    }
}
