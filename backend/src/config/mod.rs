//! Options, from flags, `MIGDECK_` variables and migdeck.toml.

mod cluster;
mod common;
mod daemon;
mod page_url;
pub mod purpose;

pub use cluster::{AgentOptions, HubOptions};
pub use common::{DEFAULT_DATA_DIR, DEFAULT_PORT, LogLevel, OnDemand, Options, Settings, switch};
pub use daemon::{DaemonOptions, DaemonSettings, warn_if_open};
pub use page_url::{origin_of, page_url, save_page_url};
