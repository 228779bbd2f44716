//! The value of `--on-demand`.

use std::str::FromStr;

use serde::Deserialize;

/// The GPUs that lease requests may reshape. In migdeck.toml it may also be a number or an array.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct OnDemand {
    is_all: bool,
    indices: Vec<u32>,
}

impl OnDemand {
    pub fn has(&self, index: u32) -> bool {
        self.is_all || self.indices.contains(&index)
    }
}

impl FromStr for OnDemand {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let mut gpus = Self::default();
        // Brackets and quotes separate too, so that a TOML value can be read from its text.
        for word in written.split([',', ' ', '[', ']', '"']) {
            if word.eq_ignore_ascii_case("all") {
                gpus.is_all = true;
            } else if !word.is_empty() && !word.eq_ignore_ascii_case("none") {
                let index = word
                    .parse()
                    .map_err(|_| "write all, or GPU indices such as 0,2")?;
                gpus.indices.push(index);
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
