//! What migdeck itself adds to a GPU's reading: the store's records, and whether it is read-only.

use std::sync::Arc;

use migdeck_shared::{Gpu, Hold, Owner};

use super::holds::HoldSource;
use crate::clock::Clock;
use crate::error_chain;
use crate::host::{Freshness, Host};
use crate::node::driver::{Card, Driver};
use crate::store::{Baseline, GpuRecords, Store};

/// Adds pins, leases, the cordon, and how the GPU compares with its baseline.
pub struct StoredHolds {
    pub store: Arc<Store>,
    /// Whether the options make a GPU on-demand. An admin can mark more in the store.
    pub is_on_demand: Box<dyn Fn(&Gpu) -> bool + Send + Sync>,
    pub clock: Clock,
}

impl HoldSource for StoredHolds {
    fn mark(&self, _: &Host, _: &Card, gpu: &mut Gpu, _: Freshness) -> Result<(), String> {
        gpu.restores = gpu.mig.is_some();
        gpu.on_demand = (self.is_on_demand)(gpu);
        if !self.store.exists() {
            return Ok(());
        }
        let GpuRecords {
            pins,
            ledger,
            baseline,
            cordon,
        } = self.store.gpu_records(&gpu.id.uuid).map_err(|problem| {
            tracing::debug!(
                error = error_chain::describe(&problem),
                "Holds could not be read"
            );
            "migdeck's store, which has the pins and leases, can't be read".to_owned()
        })?;

        gpu.cordon = cordon;
        for pin in pins {
            if let Some(live) = gpu
                .instances
                .iter_mut()
                .find(|live| live.place == pin.place)
            {
                let owner = Owner::Pin {
                    by: pin.by,
                    note: pin.note,
                };
                live.holds.push(Hold::Reservation { owner });
            }
        }
        ledger.apply_holds_to(gpu, self.clock.now_ms());
        gpu.on_demand |= ledger.on_demand.contains(&gpu.id.uuid);
        if let Some(baseline) = baseline {
            add_baseline(gpu, baseline);
        }
        Ok(())
    }
}

fn add_baseline(gpu: &mut Gpu, baseline: Baseline) {
    for live in &mut gpu.instances {
        live.generation = baseline.generation(&live.place);
    }
    gpu.can_reset &= !baseline.needs_reboot;
    gpu.restores = baseline.restores;
    // A difference that is not in the baseline yet may be the work of a running operation.
    let differs = baseline.seen == gpu.shape() && !baseline.seen.matches(&baseline.wanted);
    gpu.unadopted = differs && baseline.unadopted;
    gpu.wanted = differs.then_some(baseline.wanted);
}

/// Marks each GPU that the driver would refuse to change.
pub struct ReadOnlyMarker(pub Arc<dyn Driver>);

impl HoldSource for ReadOnlyMarker {
    fn mark(&self, _: &Host, _: &Card, gpu: &mut Gpu, _: Freshness) -> Result<(), String> {
        gpu.read_only = !self.0.may_change(gpu.id.index, &gpu.id.uuid);
        Ok(())
    }
}
