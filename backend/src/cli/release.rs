//! `migdeck release`.

use clap::Args;
use migdeck_shared::Problem;
use migdeck_shared::api::CapacityChange;

use super::capacity;
use super::context::{Access, Context};

#[derive(Args, Clone, Debug)]
pub struct ReleaseArgs {
    /// The id of a lease, a request or a queued change, or the UUID of a leased device. No process is stopped
    id: String,
}

impl ReleaseArgs {
    pub fn run(self, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        capacity::change(&*service, &CapacityChange::Release { id: self.id }, context)
    }
}
