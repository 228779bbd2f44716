//! `migdeck renew`.

use clap::Args;
use migdeck_shared::Problem;
use migdeck_shared::api::CapacityChange;

use super::context::{Access, Context};
use super::{capacity, time};

#[derive(Args, Clone, Debug)]
pub struct RenewArgs {
    /// An id, or a lease's UUID
    id: String,
    /// A moment, or a length from now. Only a moment can shorten it
    #[arg(long, value_name = "TIME", default_value = "8h")]
    until: String,
}

impl RenewArgs {
    pub fn run(self, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        let change = CapacityChange::Renew {
            id: self.id,
            term: time::term(&self.until)?,
        };
        capacity::change(&*service, &change, context)
    }
}
