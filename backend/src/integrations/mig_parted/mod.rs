//! nvidia-mig-parted's files: configs, checkpoints and hooks.

mod checkpoint;
mod config;
mod entry;
mod hooks;
mod select;
mod source;
mod tree;
mod write;

pub use checkpoint::Checkpoint;
pub use config::Config;
pub use hooks::{Hook, HooksFile, Stage};
pub use select::Scope;
pub use write::{to_json, to_yaml};

#[cfg(test)]
mod tests;
