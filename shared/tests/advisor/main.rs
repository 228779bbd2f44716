//! The layout advisor.
#![allow(clippy::unwrap_used)]

mod held_out;
mod node;
mod verdicts;
mod workload;

#[allow(dead_code)]
#[path = "../planning/support.rs"]
mod support;
