//! Reads and writes nvidia-mig-parted's files: configs, checkpoints and hooks.
//!
//! A config is read in steps. `tree` parses the YAML, `config` finds the named configs in it,
//! `entry` checks their entries, and `select` matches those to this node's GPUs.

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
