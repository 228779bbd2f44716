//! The migdeck daemon and command line. This library exists for the binary and its tests, and is no public interface.
//!
//! Imports run one way: `app` → `cli`, `api`, `kube` → `fleet` → `console` → `auth`, `leases`, `probe`, `selftest`, `consumers`, `parted` → `executor`, `sampler` → `store`, `holds`, `driver`.

pub mod api;
pub mod app;
pub mod auth;
pub mod cli;
pub mod clock;
pub mod console;
pub mod consumers;
pub mod driver;
pub mod executor;
pub mod fleet;
pub mod holds;
mod input;
mod json;
pub mod kube;
pub mod leases;
pub mod parted;
pub mod probe;
mod program;
mod random;
mod repeat;
pub mod sampler;
pub mod selftest;
pub mod store;
mod threads;
