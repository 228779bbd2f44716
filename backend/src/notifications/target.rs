//! Where notifications go.

use std::fmt;
use std::path::PathBuf;

use reqwest::Url;
use sha2::{Digest, Sha256};

#[derive(Clone, PartialEq, Eq)]
pub enum Destination {
    /// The URL is a secret. Nothing but its host may be shown, logged or stored.
    Webhook(Url),
    Command(PathBuf),
}

impl Destination {
    fn name(&self) -> String {
        match self {
            Self::Webhook(url) => url.host_str().unwrap_or_default().to_owned(),
            Self::Command(program) => program.display().to_string(),
        }
    }

    fn key(&self) -> String {
        let address = match self {
            Self::Webhook(url) => url.as_str().as_bytes(),
            Self::Command(program) => program.as_os_str().as_encoded_bytes(),
        };
        hex::encode(Sha256::digest(address))
    }
}

/// A destination, and what to call it.
#[derive(Clone)]
pub struct Target {
    pub(super) destination: Destination,
    key: String,
    name: String,
}

impl Target {
    /// A target for each different destination. Further webhooks on the same host are numbered.
    pub fn for_each(destinations: Vec<Destination>) -> Vec<Self> {
        let mut targets: Vec<Self> = Vec::new();
        for destination in destinations {
            if targets.iter().any(|known| known.destination == destination) {
                continue;
            }
            let mut name = destination.name();
            let same_name = targets
                .iter()
                .filter(|known| known.destination.name() == name);
            let number = same_name.count() + 1;
            if number > 1 {
                name += &format!(" ({number})");
            }
            targets.push(Self {
                key: destination.key(),
                name,
                destination,
            });
        }
        targets
    }

    /// Identifies it in the store.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
