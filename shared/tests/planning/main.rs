//! The rules, the planner and drafts, over every recorded board.
#![allow(clippy::unwrap_used)]

mod brute_force;
mod cases;
mod drafts;
mod layout_counts;
mod presets;
mod properties;
mod rosters;
mod support;
