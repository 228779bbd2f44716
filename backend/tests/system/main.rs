//! migdeck against the simulated machine: its drivers, its executor, and the real binary over the fake library.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod access;
mod api;
mod applying;
mod audit;
mod chain;
mod cli;
mod daemon;
mod drivers;
mod history;
mod holders;
mod hooks;
mod modes;
mod network;
mod outside;
mod parted;
mod people;
mod presets;
mod rig;
mod routes;
mod slurm;
mod soak;
mod stores;
mod sweep;
mod timeline;
