//! The store as a source of holds, and Slurm as a guard. They are joined here so that the layers needn't know each other.

use std::sync::Arc;

use migdeck_shared::{Gpu, GpuPlan, Hold, Owner, Problem};

use crate::clock::now_ms;
use crate::config::OnDemand;
use crate::host::{Freshness, Host};
use crate::integrations::Slurm;
use crate::node::driver::Card;
use crate::node::executor::Guard;
use crate::node::holds::HoldSource;
use crate::store::{GpuRecords, Store};

/// Pins, leases, cordons, what is on-demand, and how each GPU stands to its baseline.
pub struct Stored(pub Arc<Store>, pub OnDemand);

impl HoldSource for Stored {
    fn mark(&self, _: &Host, _: &Card, gpu: &mut Gpu, _: Freshness) -> Result<(), String> {
        (gpu.restores, gpu.on_demand) = (gpu.mig.is_some(), self.1.has(gpu.id.index));
        if !self.0.exists() {
            return Ok(());
        }
        let unreadable =
            |_| "migdeck's store, which has the pins and leases, can't be read".to_owned();
        let GpuRecords {
            pins,
            ledger,
            baseline,
            cordon,
        } = self.0.gpu_records(&gpu.id.uuid).map_err(unreadable)?;
        gpu.cordon = cordon;
        for pin in pins {
            if let Some(instance) = gpu
                .instances
                .iter_mut()
                .find(|instance| instance.place == pin.place)
            {
                instance.holds.push(Hold::Reservation {
                    owner: Owner::Pin {
                        by: pin.by,
                        note: pin.note,
                    },
                });
            }
        }
        ledger.mark(gpu, now_ms());
        gpu.on_demand |= ledger.on_demand.contains(&gpu.id.uuid);
        if let Some(baseline) = baseline {
            gpu.can_reset &= !baseline.needs_reboot;
            // Until a difference has been put on record it may be an operation's own work.
            let differs = baseline.seen == gpu.shape() && !baseline.seen.matches(&baseline.wanted);
            (gpu.restores, gpu.unadopted, gpu.wanted) = (
                baseline.restores,
                differs && baseline.unadopted,
                differs.then_some(baseline.wanted),
            );
        }
        Ok(())
    }
}

impl Guard for Slurm {
    fn consent(&self, host: &Host, plans: &[GpuPlan], gpus: &[Gpu]) -> Result<(), Problem> {
        self.allows(host, plans, gpus)
    }
}
