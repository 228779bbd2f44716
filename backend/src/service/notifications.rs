//! Showing the latest deliveries of notifications, and sending a test.

use std::sync::Arc;

use migdeck_shared::Problem;
use migdeck_shared::api::{Actor, Notifications};

use super::{Attempt, AuditService};
use crate::notifications::Notifier;
use crate::store::Store;

/// Only a daemon has this service.
pub struct NotificationService {
    pub notifier: Arc<Notifier>,
    pub store: Arc<Store>,
    pub audit: Arc<AuditService>,
}

impl NotificationService {
    pub fn list(&self, actor: &Actor) -> Result<Notifications, Problem> {
        actor.role.may_manage_notifications()?;
        let targets = self.notifier.targets();
        Ok(Notifications {
            targets: targets.map(|target| target.name().to_owned()).collect(),
            deliveries: self.store.deliveries()?,
        })
    }

    /// Returns at once. The test's deliveries are the first in the list.
    pub fn send_test(&self, actor: &Actor) -> Result<Notifications, Problem> {
        if let Err(problem) = actor.role.may_manage_notifications() {
            let attempt = Attempt::new(actor, "A test notification");
            return Err(self.audit.refuse(attempt, problem));
        }
        self.notifier.send_test(actor)?;
        self.list(actor)
    }
}
