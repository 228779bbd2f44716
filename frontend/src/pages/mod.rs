//! One module for each tab, and the sign-in page.

pub mod audit;
pub mod fleet;
pub mod gpus;
pub mod layouts;
pub mod requests;
pub mod rollouts;
pub mod settings;
pub mod sign_in;
pub mod timeline;
