//! The allocator, quotas and the queue, with plain values.
#![allow(clippy::unwrap_used)]

mod allocator;
mod node;
mod queue;
mod quotas;
mod whole_gpus;

#[allow(dead_code)]
#[path = "../planning/support.rs"]
mod support;
