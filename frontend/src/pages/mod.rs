//! One module for each tab, the sign-in page and the "not found" page.

mod audit;
mod fleet;
mod gpus;
mod layouts;
mod leases;
mod not_found;
mod rollouts;
mod settings;
mod sign_in;
mod timeline;
mod usage;

pub use audit::AuditPage;
pub use fleet::FleetPage;
pub use gpus::GpusPage;
pub use layouts::LayoutsPage;
pub use leases::LeasesPage;
pub use not_found::NotFoundPage;
pub use rollouts::RolloutsPage;
pub use settings::SettingsPage;
pub use sign_in::SignInPage;
pub use timeline::TimelinePage;
pub use usage::UsagePage;
