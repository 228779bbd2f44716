//! A hub's nodes: what it knows of each, wherever it learnt that, and the search over them.

mod audit_sync;
mod live_state;
mod node_client;
mod node_list;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use migdeck_shared::fleet::{
    FleetNode, FleetPage, FleetQuery, Geometry, Labels, NodeState, Rollout, Selector,
};
use migdeck_shared::preset::{self, Preset};
use migdeck_shared::{Code, Problem, names};
use parking_lot::Mutex;

use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

pub use live_state::HubState;
pub use node_client::{Endpoint, NodeClient, PERSON_HEADER, person};
pub use node_list::read_list;

use crate::clock::Clock;
use crate::store::Store;
use crate::tasks::Tasks;

const DEFAULT_PAGE: u32 = 40;
const MAX_PAGE_SIZE: u32 = 1000;

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub state: NodeState,
    pub note: Option<String>,
    pub geometry: Arc<Geometry>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub labels: Arc<Labels>,
    /// Absent until an agent knows this hub.
    pub endpoint: Option<Endpoint>,
    /// Absent for a daemon that the hub must ask.
    pub report: Option<Report>,
}

struct Member {
    listing: Listing,
    /// Its answer, if it is asked.
    asked: Option<Report>,
    /// Why it is stale.
    silence: Option<String>,
    link: Option<Arc<NodeClient>>,
    wake: Arc<Notify>,
    follower: Option<AbortHandle>,
}

impl Member {
    fn report(&self) -> Report {
        let unheard = || Report {
            state: NodeState::Stale,
            note: Some("It has not been heard from yet.".into()),
            geometry: Arc::default(),
        };
        let report = self
            .listing
            .report
            .clone()
            .or(self.asked.clone())
            .unwrap_or_else(unheard);
        let unknown = || {
            self.link
                .is_none()
                .then(|| "Its agent has not answered this hub yet.".to_owned())
        };
        self.silence
            .clone()
            .or_else(unknown)
            .map_or(report.clone(), |why| Report {
                state: NodeState::Stale,
                note: Some(why),
                ..report
            })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.follower.iter().for_each(AbortHandle::abort);
    }
}

pub struct Fleet {
    store: Arc<Store>,
    tasks: Tasks,
    clock: Clock,
    members: Mutex<BTreeMap<String, Member>>,
    /// Newest first.
    rollouts: Mutex<Vec<Rollout>>,
    /// Rises with every change to a node or a rollout.
    pub version: watch::Sender<u64>,
}

impl Fleet {
    pub fn new(store: Arc<Store>, tasks: Tasks, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            store,
            tasks,
            members: Mutex::default(),
            rollouts: Mutex::default(),
            version: watch::Sender::new(clock.now_ms()),
            clock,
        })
    }

    /// These are the nodes from now on.
    pub fn list(self: &Arc<Self>, listings: BTreeMap<String, Listing>) {
        let mut members = self.members.lock();
        let mut has_changed = members
            .extract_if(.., |name, _| !listings.contains_key(name))
            .count()
            > 0;
        for (name, listing) in listings {
            match members
                .get_mut(&name)
                .filter(|known| known.listing.endpoint == listing.endpoint)
            {
                Some(known) if known.listing == listing => continue,
                Some(known) => {
                    known.listing = listing;
                    known.wake.notify_one();
                }
                None => {
                    let (link, wake) = (
                        listing
                            .endpoint
                            .clone()
                            .and_then(|endpoint| NodeClient::new(&name, endpoint).ok())
                            .map(Arc::new),
                        Arc::new(Notify::new()),
                    );
                    let must_ask = listing.report.is_none();
                    let follow = |link: Arc<NodeClient>| {
                        let fleet = self.clone();
                        let wake = wake.clone();
                        self.tasks.spawn("node follower", move || {
                            let following =
                                fleet.clone().follow(link.clone(), wake.clone(), must_ask);
                            async move {
                                following.await;
                                Ok(())
                            }
                        })
                    };
                    members.insert(
                        name,
                        Member {
                            follower: link.clone().map(follow),
                            listing,
                            asked: None,
                            silence: None,
                            link,
                            wake,
                        },
                    );
                }
            }
            has_changed = true;
        }
        if has_changed {
            self.touch();
        }
    }

    fn touch(&self) {
        self.version.send_modify(|version| *version += 1);
    }

    pub fn link(&self, name: &str) -> Result<Arc<NodeClient>, Problem> {
        let absent = || {
            Problem::new(
                Code::NotFound,
                format!("This hub has no node {name:.80}."),
                "/api/v1/fleet lists its nodes.",
            )
        };
        let link = self
            .members
            .lock()
            .get(name)
            .ok_or_else(absent)?
            .link
            .clone();
        link.ok_or_else(|| {
            Problem::new(
                Code::Unreachable,
                format!("The agent of {name} has not answered this hub yet."),
                "Check that its pod runs.",
            )
        })
    }

    pub fn reports(&self) -> Vec<(String, Arc<Labels>, Report)> {
        self.members
            .lock()
            .iter()
            .map(|(name, member)| (name.clone(), member.listing.labels.clone(), member.report()))
            .collect()
    }

    /// The hub's saved ones, then those that its nodes' boards give.
    pub fn presets(&self) -> Result<Vec<Preset>, Problem> {
        let mut models = BTreeMap::new();
        for (_, _, Report { geometry, .. }) in self.reports() {
            geometry
                .gpus
                .iter()
                .filter(|gpu| gpu.board.is_some())
                .for_each(|gpu| {
                    _ = models
                        .entry(gpu.pci_id)
                        .or_insert_with(|| geometry.gpu(gpu))
                });
        }
        let (saved, mut generated) = (
            self.store.presets()?,
            preset::generated(&Vec::from_iter(models.into_values())),
        );
        generated.retain(|preset| saved.iter().all(|saved| saved.name != preset.name));
        Ok([saved, generated].concat())
    }

    pub fn search(&self, query: &FleetQuery) -> Result<FleetPage, Problem> {
        // By itself: whoever raises the version has the members locked.
        let version = *self.version.borrow();
        let (all, selector) = (
            self.reports(),
            Selector::parse(query.label.as_deref().unwrap_or_default())?,
        );
        let (text, mut profile) = (
            query.text.as_deref().unwrap_or_default().to_lowercase(),
            query.fits.clone(),
        );
        if let Some(written) = &mut profile {
            let name = names::Name::parse(written)?;
            *written = format!("{}g.{}gb{}", name.slices, name.gigabytes, name.attributes);
        }
        let matching = all.iter().filter(
            |(
                name,
                labels,
                Report {
                    state, geometry, ..
                },
            )| {
                selector.matches(labels)
                    && query.state.is_none_or(|wanted| wanted == *state)
                    && query
                        .model
                        .as_ref()
                        .is_none_or(|model| geometry.gpus.iter().any(|gpu| gpu.model == *model))
                    && text
                        .split_whitespace()
                        .all(|word| name.to_lowercase().contains(word) || geometry.mentions(word))
                    && query
                        .free
                        .is_none_or(|least| geometry.free_slices() >= least)
            },
        );
        let mut found = Vec::from_iter(matching.map(|node| {
            (
                node,
                profile
                    .as_ref()
                    .map(|profile| node.2.geometry.fits(profile))
                    .unwrap_or_default(),
            )
        }));
        if profile.is_some() {
            found.retain(|(_, fits)| !fits.is_empty());
            found.sort_by_key(|((_, _, report), fits)| {
                (
                    report.state == NodeState::Stale,
                    fits.iter().map(|fit| fit.ease).min(),
                )
            });
        }
        let geometries = || all.iter().map(|(_, _, report)| &report.geometry);
        let profiles = geometries()
            .flat_map(|it| &it.boards)
            .flat_map(|board| &board.profiles)
            .map(|profile| &profile.name);
        let (matching, page) = (
            found.len() as u32,
            found.into_iter().skip(query.offset.unwrap_or(0) as usize),
        );
        let page = page
            .take(query.limit.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE_SIZE) as usize)
            .map(|((name, labels, report), fits)| FleetNode {
                name: name.clone(),
                labels: Labels::clone(labels),
                state: report.state,
                note: report.note.clone(),
                geometry: Geometry::clone(&report.geometry),
                fits,
            });
        Ok(FleetPage {
            version,
            states: NodeState::ALL
                .map(|state| {
                    (
                        state,
                        all.iter()
                            .filter(|(_, _, report)| report.state == state)
                            .count() as u32,
                    )
                })
                .into(),
            gpus: geometries().map(|it| it.gpus.len() as u32).sum(),
            models: BTreeSet::from_iter(geometries().flat_map(|it| &it.gpus).map(|gpu| &gpu.model))
                .into_iter()
                .cloned()
                .collect(),
            profiles: BTreeSet::from_iter(profiles).into_iter().cloned().collect(),
            matching,
            nodes: page.collect(),
        })
    }
}

impl Report {
    pub fn of(snapshot: &migdeck_shared::api::Snapshot) -> Self {
        let geometry = snapshot.nodes.first().map(Geometry::of).unwrap_or_default();
        let running = snapshot
            .operations
            .iter()
            .find(|operation| operation.outcome.is_none());
        let (state, note) = match (running, &geometry.problem) {
            (Some(operation), _) => (
                NodeState::Changing,
                Some(format!(
                    "{} is applying: {}.",
                    operation.actor.name,
                    operation.summary()
                )),
            ),
            (_, Some(problem)) => (NodeState::Problem, Some(problem.clone())),
            _ => (NodeState::Ready, None),
        };
        Self {
            state,
            note,
            geometry: Arc::new(geometry),
        }
    }
}
