//! Namespace quotas on MIG instances. The API server checks a quota only when a pod is created, so
//! the hub checks again in case it was set or lowered since.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::eligibility::PlacedPods;
use super::refusal::Refusal;
use crate::kube::pods::Pod;
use crate::kube::resources::{self, Amounts, ONE};

#[derive(PartialEq)]
pub struct Quota {
    pub namespace: String,
    /// Only the limits on instances.
    pub limits: Amounts,
}

impl Quota {
    pub fn of(quota: ResourceQuota) -> Self {
        let spec = quota.spec.unwrap_or_default();
        let mut limits = Amounts::new();
        // A quota with scopes counts only some pods. It is left to the API server.
        if spec.scopes.is_none() && spec.scope_selector.is_none() {
            for (key, limit) in spec.hard.iter().flatten() {
                if let Some(resource) = key.strip_prefix("requests.")
                    && resources::is_instance(resource)
                {
                    limits.insert(resource.to_owned(), resources::thousandths(limit));
                }
            }
        }
        Self {
            namespace: quota.metadata.namespace.unwrap_or_default(),
            limits,
        }
    }

    /// Fails if placing this pod too would exceed the quota.
    pub fn check(&self, pod: &Pod, placed: &PlacedPods<'_>) -> Result<(), Refusal> {
        if pod.namespace != self.namespace {
            return Ok(());
        }
        for (resource, limit) in &self.limits {
            let Some(requested) = pod.requests.get(resource) else {
                continue;
            };
            let used: i64 = placed
                .pods()
                .filter(|other| other.namespace == self.namespace)
                .filter_map(|other| other.requests.get(resource))
                .sum();
            if used + requested > *limit {
                return Err(Refusal::OverQuota {
                    namespace: self.namespace.clone(),
                    resource: resource.clone(),
                    limit: limit / ONE,
                });
            }
        }
        Ok(())
    }
}
