//! Containers as holders. A running one reserves what it names, whether or not it has a process on the GPU.

mod naming;
mod runtime;

use std::time::{Duration, Instant};

use migdeck_shared::{ContainerReference, Gpu, Hold, Mode, Owner};
use parking_lot::Mutex;

use crate::host::{Freshness, Host};
use crate::node::driver::Card;
use crate::node::holds::HoldSource;
use runtime::{Container, Runtime};

const LISTING_LASTS: Duration = Duration::from_secs(2);

type Listing = Result<Vec<Container>, String>;

pub struct Containers {
    /// Locked for as long as they are being asked.
    runtimes: Mutex<[Runtime; 2]>,
    last: Mutex<Option<(Instant, Listing)>>,
}

impl Default for Containers {
    fn default() -> Self {
        Self {
            runtimes: Mutex::new([Runtime::docker(), Runtime::podman()]),
            last: Mutex::default(),
        }
    }
}

impl Containers {
    fn list(&self, host: &Host, freshness: Freshness) -> Listing {
        let last = self
            .last
            .lock()
            .clone()
            .filter(|_| freshness == Freshness::Recent);
        // While one GPU's sample waits for a slow runtime, the others make do with its last answer.
        let mut runtimes = match (last, self.runtimes.try_lock()) {
            (Some((at, listing)), free) if free.is_none() || at.elapsed() < LISTING_LASTS => {
                return listing;
            }
            (_, free) => free.unwrap_or_else(|| self.runtimes.lock()),
        };
        let listing = runtimes
            .iter_mut()
            .map(|runtime| runtime.list(host, freshness))
            .collect::<Result<Vec<_>, _>>()
            .map(|all| all.concat());
        *self.last.lock() = Some((Instant::now(), listing.clone()));
        listing
    }
}

impl HoldSource for Containers {
    fn running(&self, host: &Host) -> Vec<&'static str> {
        self.runtimes
            .lock()
            .iter()
            .filter(|runtime| runtime.reach(host, Freshness::Now).is_ok())
            .map(|runtime| runtime.name)
            .collect()
    }

    fn mark(
        &self,
        host: &Host,
        card: &Card,
        gpu: &mut Gpu,
        freshness: Freshness,
    ) -> Result<(), String> {
        for container in self.list(host, freshness)? {
            let owner = Owner::Container {
                id: container.id.clone(),
                name: Some(container.name.clone()),
            };
            for hold in gpu.holds_mut() {
                if let Hold::Process(process) = hold
                    && matches!(&process.owner, Some(Owner::Container { id, .. }) if *id == container.id)
                {
                    process.owner = Some(owner.clone());
                }
            }
            let reservation = Hold::Reservation {
                owner: owner.clone(),
            };
            let named = |name: &String| naming::resolve(host, name, card, gpu);
            let named: Vec<_> = container.devices.iter().filter_map(named).collect();
            for instance in &mut gpu.instances {
                for compute in instance.compute.iter_mut().filter(|compute| {
                    named.contains(&naming::Named::Compute(instance.id, compute.id))
                }) {
                    match container.is_running {
                        true => compute.holds.push(reservation.clone()),
                        false => gpu.mentions.push(ContainerReference::Stopped {
                            owner: owner.clone(),
                            place: instance.place.clone(),
                            compute: compute.geometry,
                        }),
                    }
                }
            }
            let has_all = named.contains(&naming::Named::All);
            // A MIG device comes with its GPU's device node.
            let has_part = named
                .iter()
                .any(|named| matches!(named, naming::Named::Compute(..)));
            match container.is_running
                && (has_all || (named.contains(&naming::Named::Gpu) && !has_part))
            {
                true if !has_all && gpu.mode() != Some(Mode::On) => gpu.holds.push(reservation),
                true => gpu.mentions.push(ContainerReference::Everything { owner }),
                false => {}
            }
        }
        Ok(())
    }
}
