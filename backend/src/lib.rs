//! The migdeck daemon and command line. This library exists for the binary and its tests, and is no public interface.
//!
//! Imports run one way: `app` → `cli`, `api` → `console` → `auth` → `executor`, `sampler` → `store`, `holds`, `driver`.

pub mod api;
pub mod app;
pub mod auth;
pub mod cli;
pub mod clock;
pub mod console;
pub mod driver;
pub mod executor;
pub mod holds;
mod json;
mod random;
pub mod sampler;
pub mod store;
