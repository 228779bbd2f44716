//! Writes presets as a mig-parted file, with the keys in mig-parted's order. The format has no
//! placements, so only counts are written.

use std::collections::BTreeMap;

use migdeck_shared::Mode;
use migdeck_shared::preset::{Preset, PresetEntry};
use serde::Serialize;
use serde_json::{Value, json};

/// Some YAML readers take these for a boolean or for null, unless they are quoted.
const YAML_KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ConfigFile<'a> {
    version: &'static str,
    mig_configs: BTreeMap<&'a str, Vec<ConfigEntry>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ConfigEntry {
    /// Null, one filter, or a list of filters.
    #[serde(skip_serializing_if = "Value::is_null")]
    device_filter: Value,
    /// "all", or a list of indices.
    devices: Value,
    mig_enabled: bool,
    mig_devices: BTreeMap<String, u32>,
}

pub fn to_json(presets: &[Preset]) -> String {
    crate::json::pretty(&ConfigFile::new(presets))
}

/// The YAML is written by hand so that it looks like mig-parted's own examples, with lists of
/// indices and filters on one line.
pub fn to_yaml(presets: &[Preset]) -> String {
    let file = ConfigFile::new(presets);
    let mut yaml = format!("version: {}\nmig-configs:\n", file.version);
    for (name, entries) in &file.mig_configs {
        yaml += &format!("  {}:\n", yaml_key(name));
        for entry in entries {
            yaml += &format!("  - {}\n", entry.yaml_lines().join("\n    "));
        }
    }
    yaml
}

impl<'a> ConfigFile<'a> {
    fn new(presets: &'a [Preset]) -> Self {
        let mut mig_configs = BTreeMap::new();
        for preset in presets {
            let entries = preset.entries.iter().map(ConfigEntry::new).collect();
            mig_configs.insert(preset.name.as_str(), entries);
        }
        Self {
            version: "v1",
            mig_configs,
        }
    }
}

impl ConfigEntry {
    fn new(entry: &PresetEntry) -> Self {
        Self {
            device_filter: match &entry.filters[..] {
                [] => Value::Null,
                [only] => only.to_string().into(),
                several => several.iter().map(ToString::to_string).collect(),
            },
            devices: match &entry.gpus {
                Some(indices) => json!(indices),
                None => json!("all"),
            },
            mig_enabled: entry.mode == Mode::On,
            mig_devices: entry.counts(),
        }
    }

    fn yaml_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.device_filter.is_null() {
            lines.push(format!("device-filter: {}", inline(&self.device_filter)));
        }
        let unquoted_devices = inline(&self.devices).replace('"', "");
        lines.push(format!("devices: {unquoted_devices}"));
        lines.push(format!("mig-enabled: {}", self.mig_enabled));
        if self.mig_devices.is_empty() {
            lines.push("mig-devices: {}".into());
        } else {
            lines.push("mig-devices:".into());
        }
        for (profile, count) in &self.mig_devices {
            lines.push(format!("  {}: {count}", yaml_key(profile)));
        }
        lines
    }
}

/// A scalar or a list on one line. JSON is valid YAML.
fn inline(value: &Value) -> String {
    value.to_string().replace(',', ", ")
}

/// Quotes a key, unless every YAML reader takes it for a string as it is.
fn yaml_key(name: &str) -> String {
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_alphabetic());
    let is_profile = name.starts_with(|first: char| first.is_ascii_digit()) && name.contains("g.");
    let has_only_safe_characters = name
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "._+-".contains(character));
    let is_keyword = YAML_KEYWORDS.contains(&name.to_lowercase().as_str());
    if (starts_with_letter || is_profile) && has_only_safe_characters && !is_keyword {
        name.to_owned()
    } else {
        crate::json::line(&name)
    }
}
