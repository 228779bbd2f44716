//! The stored results of `migdeck probe`.

use std::sync::Arc;

use migdeck_shared::api::{Actor, Entry, EntryKind};
use migdeck_shared::probe::Probe;
use migdeck_shared::{Code, Problem};

use super::{Attempt, AuditService};
use crate::clock::Clock;
use crate::store::Store;

pub struct ProbeService {
    pub store: Arc<Store>,
    pub audit: Arc<AuditService>,
    pub clock: Clock,
}

impl ProbeService {
    /// The newest ones, newest first.
    pub fn list(&self) -> Result<Vec<Probe>, Problem> {
        self.store.must_exist()?;
        self.store.probes(None)
    }

    pub fn get(&self, id: i64) -> Result<Probe, Problem> {
        self.store.must_exist()?;
        self.store.probes(Some(id))?.pop().ok_or_else(|| {
            Problem::new(
                Code::NotFound,
                format!("There is no probe {id}."),
                "`migdeck probe --list` gives the ids.",
            )
        })
    }

    /// Returns the probe with its new id.
    pub fn add(&self, actor: &Actor, probe: &Probe) -> Result<Probe, Problem> {
        if let Err(problem) = actor.role.may_probe() {
            return Err(self.audit.refuse(Attempt::new(actor, "A probe"), problem));
        }
        probe.check_limits()?;
        let summary = format!("Stored a probe of {}", probe.gpu);
        let entry = Entry::new(
            self.clock.now_ms(),
            EntryKind::Setting,
            actor.clone(),
            summary,
        );
        let id = self.store.add_probe(probe, &entry)?;
        Ok(Probe {
            id,
            ..probe.clone()
        })
    }
}
