//! Turning an assignment into goals on `MigNode`s and Events on pods. kube-scheduler does the binding.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use migdeck_shared::api::Outcome;
use migdeck_shared::fleet::NodeState;
use migdeck_shared::{Code, GpuPlan, Problem, text};
use serde_json::json;

use super::Hub;
use super::assignment::{Site, Verdict, assign};
use crate::clock::now_ms;
use crate::kube::crd::{GpuGoal, InstanceGoal, MigNode, NodeGoal};
use crate::kube::pods::{Node, Pod};
use crate::kube::{CONFIG_LABEL, ON_DEMAND_LABEL, STRATEGY_LABEL};

/// How long a node is left alone after a goal failed, unless it was only overtaken.
const REST_MS: i64 = 60_000;
/// A reason for waiting that keeps changing is told no more often.
const RETELLING: Duration = Duration::from_secs(30);

/// A pod that isn't bound for this long, although its instances stand idle, has some other trouble. For the next
/// while nothing is kept or made for it.
const UNBOUND: std::ops::Range<Duration> = Duration::from_secs(30)..Duration::from_secs(630);

#[derive(Default)]
pub struct Memory {
    /// By the pod's UID: since when its instances have stood idle.
    provided: HashMap<String, Instant>,
    renewed: Option<Instant>,
    /// By the pod's UID: whether it was served, the message, and when.
    told: HashMap<String, (bool, String, Instant)>,
    /// The version of each `MigNode` that this hub has replaced, and the watch may still show.
    replaced: Vec<(String, Option<String>)>,
}

fn waits(pod: &Pod) -> bool {
    pod.is_unschedulable && pod.instances().next().is_some()
}

impl Hub {
    pub(super) fn serve(&self, memory: &mut Memory) -> Result<(), Problem> {
        memory.replaced.retain(|(name, version)| {
            self.mig_nodes
                .get(name)
                .is_some_and(|own| own.resource_version() == *version)
        });
        if !self.pods.any(waits) || !memory.replaced.is_empty() {
            return Ok(());
        }
        let (Some(pods), Some(nodes), Some(mig_nodes), Some(quotas)) = (
            self.pods.all(),
            self.nodes.all(),
            self.mig_nodes.all(),
            self.quotas.all(),
        ) else {
            return Ok(());
        };
        let stale = HashSet::<String>::from_iter(
            self.fleet
                .reports()
                .into_iter()
                .filter(|(_, _, report)| report.state == NodeState::Stale)
                .map(|(name, ..)| name),
        );
        let sites = Vec::from_iter(
            mig_nodes
                .iter()
                .filter_map(|(name, own)| site(nodes.get(name)?, own, stale.contains(name))),
        );
        // A pod whose goal is running is as good as bound to that node.
        let open = mig_nodes
            .iter()
            .filter(|(name, _)| !stale.contains(*name))
            .filter_map(|(name, own)| Some((name, own.open_goal()?)));
        let promised: HashMap<&String, &String> = open
            .flat_map(|(name, goal)| goal.pods.iter().map(move |pod| (pod, name)))
            .collect();
        let placed = pods.iter().filter_map(|(key, pod)| {
            Some((
                &**pod,
                &**nodes.get(pod.node.as_ref().or(promised.get(key).copied())?)?,
            ))
        });
        let waiting = Vec::from_iter(
            pods.iter()
                .filter(|(key, pod)| waits(pod) && !promised.contains_key(key))
                .map(|(_, pod)| &**pod),
        );
        let quotas = Vec::from_iter(
            quotas
                .iter()
                .filter_map(|(key, limits)| Some((key.split_once('/')?.0, &**limits))),
        );
        memory
            .provided
            .retain(|_, since| since.elapsed() < UNBOUND.end);
        let (stuck, waiting) = waiting.into_iter().partition::<Vec<_>, _>(|pod| {
            memory
                .provided
                .get(&pod.uid)
                .is_some_and(|since| UNBOUND.contains(&since.elapsed()))
        });
        let (mut assignment, mut result) =
            (assign(waiting, &sites, placed.collect(), &quotas), Ok(()));
        for (pod, verdict) in &assignment.verdicts {
            match verdict {
                Verdict::Served(node, false) if !assignment.plans.contains_key(node.as_str()) => {
                    _ = memory
                        .provided
                        .entry(pod.uid.clone())
                        .or_insert_with(Instant::now)
                }
                Verdict::Waits => {}
                _ => _ = memory.provided.remove(&pod.uid),
            }
        }
        let why = "Its instances stood idle for 30 s, and the scheduler did not bind it: see its other Events. It is tried again in 10 minutes.";
        assignment.verdicts.extend(
            stuck
                .into_iter()
                .map(|pod| (pod, Verdict::Refused(why.into()))),
        );

        let mut unasked = Vec::new();
        for (&name, plans) in &assignment.plans {
            if !self.leads(&mut memory.renewed)? {
                return Ok(());
            }
            let served = assignment
                .verdicts
                .iter()
                .filter(|(_, verdict)| matches!(verdict, Verdict::Served(node, _) if node == name));
            match self.ask(
                &mig_nodes[name],
                plans,
                served.map(|(pod, _)| pod.key()).collect(),
            ) {
                Ok(()) => memory
                    .replaced
                    .push((name.into(), mig_nodes[name].resource_version())),
                Err(problem) => {
                    unasked.push(name);
                    result = if problem.code == Code::Conflict {
                        result
                    } else {
                        Err(problem)
                    };
                }
            }
        }
        let alive = HashSet::<&String>::from_iter(
            pods.values().filter(|pod| waits(pod)).map(|pod| &pod.uid),
        );
        memory.told.retain(|uid, _| alive.contains(uid));
        for (pod, verdict) in &assignment.verdicts {
            let what = text::list(pod.instances().take(8), "and");
            let (is_served, message) = match verdict {
                Verdict::Served(node, _) if unasked.contains(&node.as_str()) => continue,
                Verdict::Served(node, true) => {
                    (true, format!("{node} is making {what} for this pod."))
                }
                Verdict::Served(node, false) => {
                    (true, format!("{node} has {what} idle for this pod."))
                }
                Verdict::Refused(why) => (false, why.clone()),
                Verdict::Waits => continue,
            };
            let is_known = |(was_served, said, at): &(bool, String, Instant)| {
                *was_served == is_served
                    && (is_served || *said == message || at.elapsed() < RETELLING)
            };
            if !memory.told.get(&pod.uid).is_some_and(is_known)
                && self.leads(&mut memory.renewed)?
            {
                result = result.and(self.tell(pod, is_served, &message));
                memory
                    .told
                    .insert(pod.uid.clone(), (is_served, message, Instant::now()));
            }
        }
        result
    }

    /// Fails if the object has changed since it was seen, so no two goals rest on one picture.
    fn ask(&self, own: &MigNode, plans: &[GpuPlan], pods: Vec<String>) -> Result<(), Problem> {
        let instance = |it: &migdeck_shared::Instance| InstanceGoal {
            profile: it.place.profile.clone(),
            start: it.place.start.into(),
            split: Some(it.split().into_iter().map(Into::into).collect()),
        };
        let gpu = |plan: &GpuPlan| GpuGoal {
            index: plan.gpu.index as i32,
            mig: None,
            counts: None,
            instances: Some(plan.after.layout.instances().iter().map(instance).collect()),
            revision: Some(plan.revision.0.clone()),
        };
        let reason = format!(
            "for the pod{} {}",
            if pods.len() == 1 { "" } else { "s" },
            text::list(&pods, "and")
        );
        let goal = NodeGoal {
            id: crate::random::hex::<6>()?,
            reason: Some(reason),
            gpus: plans.iter().map(gpu).collect(),
            pods,
        };
        self.cluster
            .patch(
                &self.api,
                &own.name_any(),
                json!({"metadata": {"resourceVersion": own.resource_version()}, "spec": {"goal": goal}}),
            )
            .map(drop)
    }

    /// Its name comes from its words, so another hub can't say the same again.
    fn tell(&self, pod: &Pod, is_served: bool, message: &str) -> Result<(), Problem> {
        let (kind, reason) = if is_served {
            ("Normal", "InstancePlanned")
        } else {
            ("Warning", "NoInstance")
        };
        let event = json!({
            "metadata": {"name": format!("migdeck.{:.24}", crate::auth::hash_of_token(&format!("{} {message}", pod.uid)))},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": kind, "reason": reason, "message": format!("{message:.1000}"), "source": {"component": "migdeck"}, "count": 1,
            "firstTimestamp": Timestamp::now().to_string(), "lastTimestamp": Timestamp::now().to_string(),
        });
        let (api, event) = (
            Api::<Event>::namespaced(self.cluster.client.clone(), &pod.namespace),
            serde_json::from_value(event).map_err(Problem::internal)?,
        );
        self.cluster
            .run(api.create(&PostParams::default(), &event))
            .map(drop)
            .or_else(|problem| {
                if problem.code == Code::Conflict {
                    Ok(())
                } else {
                    Err(problem)
                }
            })
    }
}

fn site<'a>(node: &'a Node, own: &'a MigNode, is_stale: bool) -> Option<Site<'a>> {
    let status = own.status.as_ref().filter(|_| {
        node.labels
            .get(ON_DEMAND_LABEL)
            .is_some_and(|value| value == "true")
    })?;
    let last = status.goal.as_ref().filter(|goal| {
        goal.outcome != Outcome::Applied
            && own
                .spec
                .goal
                .as_ref()
                .is_some_and(|asked| !asked.pods.is_empty())
    });
    let ago_ms = last.map_or(i64::MAX, |goal| now_ms() as i64 - goal.ended_at_ms);
    let was_overtaken =
        last.is_some_and(|goal| matches!(goal.code, Some(Code::Held | Code::Stale | Code::Locked)));
    let closed = match last {
        _ if node.labels.contains_key(CONFIG_LABEL) => Some(format!("has a {CONFIG_LABEL} label")),
        _ if node
            .labels
            .get(STRATEGY_LABEL)
            .is_some_and(|strategy| strategy != "mixed") =>
        {
            Some("doesn't use the mixed strategy".into())
        }
        _ if status.geometry.read_only => Some("is read-only".into()),
        _ if is_stale => Some("is stale".into()),
        Some(goal) if ago_ms < REST_MS && !was_overtaken => Some(format!(
            "failed to change, and rests for a minute ({})",
            goal.message
        )),
        _ => None,
    };
    let is_busy = own.open_goal().is_some()
        || node.is_changing()
        || status.state == NodeState::Changing
        || (was_overtaken && ago_ms < 1000);
    Some(Site {
        node,
        geometry: &status.geometry,
        closed,
        is_busy,
    })
}
