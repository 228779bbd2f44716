//! The rules, the planner and drafts, over every recorded board.
#![allow(clippy::unwrap_used)]

mod brute_force;
mod cases;
mod drafts;
mod hints;
mod layout_counts;
mod limits;
mod naming;
mod overview;
mod presets;
mod properties;
mod rosters;

mod support;
