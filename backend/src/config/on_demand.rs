//! The value of `--on-demand`.

use std::str::FromStr;

use migdeck_shared::{Gpu, names};
use serde::Deserialize;

/// The GPUs that lease requests may reshape. In migdeck.toml it may also be a number or an array.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct OnDemand {
    /// `all`, or an index, a UUID or a PCI bus id each.
    names: Vec<String>,
}

impl OnDemand {
    pub fn has(&self, gpu: &Gpu) -> bool {
        let only_it = std::slice::from_ref(gpu);
        self.names
            .iter()
            .any(|name| names::find_gpu(only_it, name).is_ok())
    }
}

impl FromStr for OnDemand {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let mut gpus = Self::default();
        // Brackets and quotes separate too, so that a TOML value can be read from its text.
        for word in written.split([',', ' ', '[', ']', '"']) {
            if names::is_all(word) || names::identifies_one_gpu(word) {
                gpus.names.push(word.to_owned());
            } else if !word.is_empty() && !word.eq_ignore_ascii_case("none") {
                return Err("write all, or GPU indices such as 0,2, UUIDs or PCI bus ids");
            }
        }
        Ok(gpus)
    }
}

impl TryFrom<toml::Value> for OnDemand {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.to_string().parse()
    }
}
