//! Options, from flags, `MIGDECK_` variables and migdeck.toml.

mod cluster;
mod common;
mod daemon;

pub use cluster::{AgentOptions, HubOptions};
pub use common::{DEFAULT_DATA_DIR, DEFAULT_PORT, OnDemand, Options, Settings, switch};
pub use daemon::{DaemonOptions, DaemonSettings, warn_if_open};
