//! nvidia-mig-parted's commands, with its flags, variables and success messages.

mod apply;
mod assert;
mod checkpoint;
mod export;
mod generate_config;
mod restore;

// What the commands share.
mod args;
mod change;
pub mod compat;
mod gpus;
mod output_file;

pub use apply::ApplyArgs;
pub use assert::AssertArgs;
pub use checkpoint::CheckpointArgs;
pub use export::ExportArgs;
pub use generate_config::GenerateConfigArgs;
pub use restore::RestoreArgs;
