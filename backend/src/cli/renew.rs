//! `migdeck renew`.

use clap::Args;
use migdeck_shared::Problem;
use migdeck_shared::api::CapacityChange;

use super::context::{Access, Context};
use super::{capacity, time};

#[derive(Args, Clone, Debug)]
pub struct RenewArgs {
    /// The id of a lease or a request, or the UUID of a leased device
    id: String,
    /// A time, or a duration from now such as 4h. A duration never shortens the lease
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
