//! One hub leads at a time. It holds the Lease only while it has something to write, so an idle cluster sees no writes.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use migdeck_shared::{Code, Problem};

use super::Hub;

const NAME: &str = "migdeck-hub";
const LASTS_S: i32 = 10;
/// Well within that, so that clocks may differ by some seconds.
const TRUSTED: Duration = Duration::from_secs(3);

impl Hub {
    pub(super) fn leads(&self, renewed: &mut Option<Instant>) -> Result<bool, Problem> {
        if renewed.is_some_and(|at| at.elapsed() < TRUSTED) {
            return Ok(true);
        }
        let (api, asked) = (
            Api::<Lease>::default_namespaced(self.cluster.client.clone()),
            Instant::now(),
        );
        let known = self.cluster.run(api.get_opt(NAME))?;
        let is_taken = |spec: &LeaseSpec| {
            spec.holder_identity.as_ref() != Some(&self.name)
                && spec.renew_time.as_ref().is_some_and(|time| {
                    time.0.as_second() + i64::from(LASTS_S) >= Timestamp::now().as_second()
                })
        };
        if known
            .as_ref()
            .and_then(|lease| lease.spec.as_ref())
            .is_some_and(is_taken)
        {
            return Ok(false);
        }
        let (exists, mut lease) = (known.is_some(), known.unwrap_or_default());
        lease.metadata.name = Some(NAME.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.name.clone()),
            lease_duration_seconds: Some(LASTS_S),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let how = PostParams::default();
        match if exists {
            self.cluster.run(api.replace(NAME, &how, &lease))
        } else {
            self.cluster.run(api.create(&how, &lease))
        } {
            Err(problem) if problem.code == Code::Conflict => Ok(false),
            written => written.map(|_| *renewed = Some(asked)).map(|()| true),
        }
    }
}
