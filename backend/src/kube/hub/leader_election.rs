//! Only one hub at a time writes goals and events. A hub takes the Kubernetes Lease only when it
//! has something to write, so an idle cluster sees no writes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::PostParams;
use migdeck_shared::{Code, Problem};

use super::{Hub, timestamp};

const LEASE_NAME: &str = "migdeck-hub";
const LEASE_DURATION_S: i32 = 10;
/// Much shorter than the lease, so the hubs' clocks may differ by several seconds.
const RENEW_AFTER: Duration = Duration::from_secs(3);

pub struct LeaderElection {
    hub: Arc<Hub>,
    renewed_at: Option<Instant>,
}

impl LeaderElection {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self {
            hub,
            renewed_at: None,
        }
    }

    /// Takes or renews the Lease if need be. Returns whether this hub is the leader.
    pub fn try_lead(&mut self) -> Result<bool, Problem> {
        if self.renewed_at.is_some_and(|at| at.elapsed() < RENEW_AFTER) {
            return Ok(true);
        }
        let started = Instant::now();
        let api = Api::<Lease>::default_namespaced(self.hub.cluster.client.clone());
        let existing = self.hub.cluster.request(api.get_opt(LEASE_NAME))?;
        if existing
            .as_ref()
            .is_some_and(|lease| self.is_held_by_another(lease))
        {
            return Ok(false);
        }
        match self.write_lease(&api, existing) {
            Ok(_) => {
                self.renewed_at = Some(started);
                Ok(true)
            }
            Err(problem) if problem.code == Code::Conflict => Ok(false),
            Err(problem) => Err(problem),
        }
    }

    fn is_held_by_another(&self, lease: &Lease) -> bool {
        let Some(spec) = &lease.spec else {
            return false;
        };
        let Some(MicroTime(renewed)) = &spec.renew_time else {
            return false;
        };
        let expires_at_s = renewed.as_second() + i64::from(LEASE_DURATION_S);
        spec.holder_identity.as_ref() != Some(&self.hub.settings.name)
            && expires_at_s >= timestamp(&self.hub.clock).as_second()
    }

    /// Fails with `Conflict` if another hub has written the Lease since it was read.
    fn write_lease(&self, api: &Api<Lease>, existing: Option<Lease>) -> Result<Lease, Problem> {
        let exists = existing.is_some();
        let mut lease = existing.unwrap_or_default();
        lease.metadata.name = Some(LEASE_NAME.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.hub.settings.name.clone()),
            lease_duration_seconds: Some(LEASE_DURATION_S),
            renew_time: Some(MicroTime(timestamp(&self.hub.clock))),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let cluster = &self.hub.cluster;
        if exists {
            cluster.request(api.replace(LEASE_NAME, &params, &lease))
        } else {
            cluster.request(api.create(&params, &lease))
        }
    }
}
