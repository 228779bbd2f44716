//! The console of a running daemon, through its Unix socket.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use migdeck_shared::api::{
    Access, AccessChange, AccessChanged, Action, ApplyRequest, AuditPage, AuditQuery,
    CapacityChange, CapacityChanged, LeaseRequest, Operation, OperationId, Plan, PlanId,
    PlanRequest, RequestStatus, Snapshot,
};
use migdeck_shared::capacity::Ledger;
use migdeck_shared::cordon::not_managed;
use migdeck_shared::probe::Probe;
use migdeck_shared::{Code, Gpu, GpuId, Problem, RequestId};
use reqwest::blocking::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::auth::People;
use crate::node::driver::Manage;
use crate::service::{LeaseService, Service};
use crate::store::Store;

/// Carries the user behind sudo. The daemon believes it from root alone.
pub const SUDO_USER_HEADER: &str = "x-migdeck-sudo-user";

/// Longer than the daemon waits for the driver.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

pub fn socket_path(data_dir: &Path) -> PathBuf {
    data_dir.join("migdeck.sock")
}

pub struct DaemonClient {
    client: Client,
    data_dir: PathBuf,
    /// The command's own limit, which holds beside the daemon's.
    manage: Manage,
}

impl DaemonClient {
    /// `None` if no daemon listens there.
    pub fn connect(data_dir: &Path) -> Result<Option<Self>, Problem> {
        let path = socket_path(data_dir);
        match UnixStream::connect(&path) {
            // With no certificates given it would load the system's, which is slow and of no use here.
            Ok(_) => Ok(Some(Self {
                data_dir: data_dir.to_owned(),
                manage: Manage::All,
                client: Client::builder()
                    .unix_socket(path)
                    .tls_certs_only([])
                    .timeout(REQUEST_TIMEOUT)
                    .build()
                    .map_err(Problem::internal)?,
            })),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                Err(Problem::new(
                    Code::NoPrivilege,
                    format!(
                        "The daemon's socket {} is closed to this user.",
                        path.display()
                    ),
                    "Run the command with sudo, or give your group a role with the daemon's socket-roles.",
                ))
            }
            Err(_) => Ok(None),
        }
    }

    pub fn limited_to(self, manage: Manage) -> Self {
        Self { manage, ..self }
    }

    fn may_change(&self, gpu: &GpuId) -> Result<(), Problem> {
        if self.manage.includes(gpu.index, &gpu.uuid) {
            Ok(())
        } else {
            Err(not_managed(gpu.index))
        }
    }

    fn get(&self, route: &str) -> RequestBuilder {
        self.client.get(format!("http://localhost/api/v1/{route}"))
    }

    fn post(&self, route: &str) -> RequestBuilder {
        self.client.post(format!("http://localhost/api/v1/{route}"))
    }
}

/// A refused operation comes as an error that has the operation in it.
#[derive(Deserialize)]
struct Failure<T> {
    #[serde(flatten)]
    problem: Problem,
    operation: Option<T>,
}

fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Problem> {
    let lost = |cause: reqwest::Error| {
        let remedy = "An operation that had begun ends without this command. See `migdeck status` and the audit log.";
        Problem::new(
            Code::Unreachable,
            format!("The daemon did not answer ({}).", cause.without_url()),
            remedy,
        )
    };
    let sudo_user = std::env::var("SUDO_USER")
        .ok()
        .filter(|user| user.bytes().all(|byte| byte.is_ascii_graphic()));
    let response = sudo_user
        .into_iter()
        .fold(request, |request, user| {
            request.header(SUDO_USER_HEADER, user)
        })
        .send()
        .map_err(lost)?;
    if response.status().is_success() {
        return response.json().map_err(lost);
    }
    let failure: Failure<T> = response.json().map_err(lost)?;
    failure.operation.ok_or(failure.problem)
}

impl Service for DaemonClient {
    fn state(&self) -> Result<Snapshot, Problem> {
        send(self.get("state"))
    }

    fn plan(&self, request: &PlanRequest) -> Result<Plan, Problem> {
        let plan: Plan = send(self.post("plans").json(request))?;
        if !request.dry_run {
            plan.gpus
                .iter()
                .filter(|gpu| !gpu.steps.is_empty())
                .try_for_each(|gpu| self.may_change(&gpu.gpu))?;
        }
        Ok(plan)
    }

    fn apply(&self, plan: &PlanId, request: &ApplyRequest) -> Result<Operation, Problem> {
        send(self.post(&format!("plans/{plan}/apply")).json(request))
    }

    fn operation(&self, id: &OperationId) -> Result<Operation, Problem> {
        // A daemon that is stopping lets an operation end, and may be gone before it is asked how.
        let recorded = || {
            Store::new(&self.data_dir)
                .operation(id)
                .ok()?
                .filter(|operation| operation.outcome.is_some())
        };
        send(self.get(&format!("operations/{id}"))).or_else(|problem| {
            (problem.code == Code::Unreachable)
                .then(recorded)
                .flatten()
                .ok_or(problem)
        })
    }

    fn act(&self, action: &Action) -> Result<(), Problem> {
        send(self.post("actions").json(action)).map(|_: serde::de::IgnoredAny| ())
    }

    fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Problem> {
        send(self.get("audit").query(query))
    }
}

impl People for DaemonClient {
    fn access(&self) -> Result<Access, Problem> {
        send(self.get("access"))
    }

    fn change_access(&self, change: &AccessChange) -> Result<AccessChanged, Problem> {
        send(self.post("access").json(change))
    }
}

impl LeaseService for DaemonClient {
    fn ledger(&self) -> Result<Ledger, Problem> {
        send(self.get("capacity"))
    }

    fn request(&self, request: &LeaseRequest) -> Result<RequestStatus, Problem> {
        // The daemon chooses the GPU, so it may reshape none if it could choose one that this command may not change.
        let is_off_limits =
            |gpu: &Gpu| gpu.on_demand && !gpu.read_only && self.may_change(&gpu.id).is_err();
        let existing_only = request.existing_only
            || (self.manage != Manage::All && self.state()?.gpus().any(is_off_limits));
        send(self.post("requests").json(&LeaseRequest {
            existing_only,
            ..request.clone()
        }))
    }

    fn answer(&self, id: &RequestId) -> Result<RequestStatus, Problem> {
        send(self.get(&format!("requests/{id}")))
    }

    fn change_capacity(&self, change: &CapacityChange) -> Result<CapacityChanged, Problem> {
        if let CapacityChange::Queue { gpus: wishes, .. } = change {
            let is_named = |gpu: &&GpuId| {
                wishes
                    .iter()
                    .any(|wish| wish.gpu.selects(gpu.index, &gpu.uuid))
            };
            self.state()?
                .gpus()
                .map(|gpu| &gpu.id)
                .filter(is_named)
                .try_for_each(|gpu| self.may_change(gpu))?;
        }
        send(self.post("capacity").json(change))
    }

    fn probes(&self) -> Result<Vec<Probe>, Problem> {
        send(self.get("probes"))
    }

    fn probe(&self, id: i64) -> Result<Probe, Problem> {
        send(self.get(&format!("probes/{id}")))
    }

    fn add_probe(&self, probe: &Probe) -> Result<Probe, Problem> {
        send(self.post("probes").json(probe))
    }

    fn has_daemon(&self) -> bool {
        true
    }
}
