//! Letting other software know of a change: the site's hooks, and the container toolkit's CDI specs.

mod cdi;
mod hooks;

pub use cdi::Cdi;
pub use hooks::{ConfiguredHooks, Hooks};
