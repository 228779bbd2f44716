//! One module for each tab, and the sign-in page.

mod audit;
mod fleet;
mod gpus;
mod layouts;
mod requests;
mod rollouts;
mod settings;
mod sign_in;
mod timeline;

pub use audit::AuditPage;
pub use fleet::FleetPage;
pub use gpus::GpusPage;
pub use layouts::LayoutsPage;
pub use requests::RequestsPage;
pub use rollouts::RolloutsPage;
pub use settings::SettingsPage;
pub use sign_in::SignInPage;
pub use timeline::TimelinePage;
