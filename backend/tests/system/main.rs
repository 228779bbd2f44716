//! migdeck against the simulated machine: its drivers, its executor, and the real binary over the fake library.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod access;
mod api;
mod applying;
mod cli;
mod daemon;
mod drivers;
mod holders;
mod modes;
mod outside;
mod rig;
mod slurm;
mod soak;
mod sweep;
