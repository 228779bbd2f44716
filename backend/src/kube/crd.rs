//! The `MigNode` custom resource. Each node has one, with its geometry in the status and at most
//! one goal in the spec.
//!
//! The doc comments of the types and their fields become descriptions in the CRD.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::{CustomResource, CustomResourceExt};
use migdeck_shared::api::{GpuRequest, GpuSelector, Outcome};
use migdeck_shared::fleet::{Geometry, NodeState};
use migdeck_shared::{Code, Goal, Mode, Problem, Revision, Wanted};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "migdeck.io",
    version = "v1",
    kind = "MigNode",
    status = "Status",
    derive = "PartialEq",
    doc = "The MIG GPUs of the node of the same name"
)]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "GPUs", "type": "string", "jsonPath": ".status.gpus"}"#)]
#[kube(
    printcolumn = r#"{"name": "Instances", "type": "integer", "jsonPath": ".status.instances"}"#
)]
#[kube(printcolumn = r#"{"name": "Held", "type": "integer", "jsonPath": ".status.held"}"#)]
#[kube(
    printcolumn = r#"{"name": "Free slices", "type": "integer", "jsonPath": ".status.freeSlices"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Last goal", "type": "string", "jsonPath": ".status.goal.outcome"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#
)]
pub struct Spec {
    /// It is run once, and `status.goal` has its outcome.
    pub goal: Option<NodeGoal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeGoal {
    /// A goal runs when it has an id that the node has not run.
    #[schemars(length(min = 1, max = 100))]
    pub id: String,
    /// For the audit log.
    pub reason: Option<String>,
    pub gpus: Vec<GpuGoal>,
    /// The pods that a hub asked for it for, as namespace/name.
    #[serde(default)]
    pub pods: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuGoal {
    pub index: i32,
    /// MIG mode changes only if this is given.
    pub mig: Option<bool>,
    /// So many of each profile, anywhere.
    pub counts: Option<BTreeMap<String, i32>>,
    /// Or else exactly these instances.
    pub instances: Option<Vec<InstanceGoal>>,
    /// Refuses the goal unless the GPU is still at this revision.
    pub revision: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceGoal {
    pub profile: String,
    pub start: i32,
    /// The sizes of its compute instances. Left out, one fills it.
    pub split: Option<Vec<i32>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// ready, changing, waiting or problem.
    #[schemars(with = "String")]
    pub state: NodeState,
    pub message: Option<String>,
    pub gpus: String,
    pub instances: i32,
    pub held: i32,
    pub free_slices: i32,
    /// The boards, and each GPU's mode, instances and holders.
    #[schemars(schema_with = "any_object")]
    pub geometry: Arc<Geometry>,
    pub goal: Option<GoalStatus>,
    /// Where the agent answers.
    pub url: String,
    /// The SHA-256 of its certificate.
    pub fingerprint: String,
    /// The hashes of the tokens that it takes from hubs.
    pub hubs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GoalStatus {
    pub id: String,
    /// applied, rolled_back, partial or refused.
    #[schemars(with = "String")]
    pub outcome: Outcome,
    /// Why it was not applied, as one of the API's codes.
    #[schemars(with = "Option<String>")]
    pub code: Option<Code>,
    pub message: String,
    pub ended_at_ms: i64,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The CustomResourceDefinition. The Helm chart has a copy in crds/mignodes.json.
pub fn definition() -> Value {
    serde_json::to_value(MigNode::crd()).unwrap_or_default()
}

impl MigNode {
    /// The goal in the spec, unless the status has its outcome already.
    pub fn open_goal(&self) -> Option<&NodeGoal> {
        let goal = self.spec.goal.as_ref()?;
        match self.last_outcome() {
            Some(outcome) if outcome.id == goal.id => None,
            _ => Some(goal),
        }
    }

    /// How the last goal that has run ended.
    pub fn last_outcome(&self) -> Option<&GoalStatus> {
        self.status.as_ref()?.goal.as_ref()
    }
}

impl GpuGoal {
    /// The same goal as a part of a plan request.
    pub fn to_request(&self) -> Result<GpuRequest, Problem> {
        let goal = self.to_goal()?;
        Ok(GpuRequest {
            node: None,
            gpu: GpuSelector::Index(to_unsigned(self.index)?),
            revision: self.revision.clone().map(Revision),
            mode: self.mig.map(|on| if on { Mode::On } else { Mode::Off }),
            goal,
        })
    }

    fn to_goal(&self) -> Result<Option<Goal>, Problem> {
        match (&self.counts, &self.instances) {
            (Some(_), Some(_)) => Err(Problem::bad_request(
                "A GPU's goal has both counts and instances.",
                "Keep one, and give the goal a new id.",
            )),
            (Some(written), None) => {
                let mut counts = BTreeMap::new();
                for (profile, &count) in written {
                    counts.insert(profile.clone(), to_unsigned(count)?);
                }
                Ok(Some(Goal::Counts { counts }))
            }
            (None, Some(written)) => {
                let instances = written.iter().map(InstanceGoal::to_wanted);
                let instances = instances.collect::<Result<_, _>>()?;
                Ok(Some(Goal::Layout { instances }))
            }
            (None, None) => Ok(None),
        }
    }
}

impl InstanceGoal {
    fn to_wanted(&self) -> Result<Wanted, Problem> {
        let mut split = None;
        if let Some(sizes) = &self.split {
            let sizes = sizes.iter().copied().map(to_unsigned);
            split = Some(sizes.collect::<Result<_, _>>()?);
        }
        Ok(Wanted {
            profile: self.profile.clone(),
            start: to_unsigned(self.start)?,
            split,
        })
    }
}

/// Kubernetes schemas have only signed integers.
fn to_unsigned<T: TryFrom<i32>>(number: i32) -> Result<T, Problem> {
    number.try_into().map_err(|_| {
        Problem::bad_request(
            format!("{number} is out of range for an index, a count, a start or a size."),
            "Correct it, and give the goal a new id.",
        )
    })
}
