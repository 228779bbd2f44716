//! What is wanted of one GPU.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::limits::{MAX_COMPUTE_INSTANCES, MAX_INSTANCES, MAX_PROFILES, check_length};
use crate::{Code, Instance, Layout, Mode, Place, Problem};

/// The MIG mode and the instances that one GPU should have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Target {
    /// MIG mode changes only if it is given here.
    pub mode: Option<Mode>,
    /// Without a goal the layout stays as it is, unless MIG is being turned off.
    pub goal: Option<Goal>,
}

impl From<Goal> for Target {
    fn from(goal: Goal) -> Self {
        Self {
            mode: None,
            goal: Some(goal),
        }
    }
}

/// The instances that a GPU should have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Goal {
    /// Exactly these instances at these starts.
    Layout {
        /// At most 64 (`MAX_INSTANCES`).
        instances: Vec<Wanted>,
    },
    /// A number of instances of each profile, at any positions. A name such as `1c.4g.24gb` counts
    /// compute instances.
    Counts {
        /// The count for each profile. There may be at most 64 (`MAX_PROFILES`) profiles.
        counts: BTreeMap<String, u32>,
    },
    /// One more instance. Idle instances are kept, and moved if necessary. With `on_demand` they
    /// may be destroyed instead.
    Request {
        profile: String,
        #[serde(default)]
        on_demand: bool,
    },
}

impl Goal {
    /// The goal that asks for exactly `layout`.
    pub fn exactly(layout: &Layout) -> Self {
        Self::Layout {
            instances: layout.instances().iter().map(Wanted::from).collect(),
        }
    }

    /// Refuses a goal with an over-long list. No GPU could meet it, so it is an illegal layout.
    pub fn check_limits(&self) -> Result<(), Problem> {
        self.check_lengths().map_err(|problem| Problem {
            code: Code::IllegalLayout,
            ..problem
        })
    }

    fn check_lengths(&self) -> Result<(), Problem> {
        match self {
            Self::Layout { instances } => {
                check_length("instances in a layout", instances.len(), MAX_INSTANCES)?;
                for split in instances.iter().filter_map(|wanted| wanted.split.as_ref()) {
                    check_length(
                        "compute instances in a split",
                        split.len(),
                        MAX_COMPUTE_INSTANCES,
                    )?;
                }
                Ok(())
            }
            Self::Counts { counts } => {
                check_length("profiles in a goal", counts.len(), MAX_PROFILES)
            }
            Self::Request { .. } => Ok(()),
        }
    }
}

/// One instance of a layout goal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub profile: String,
    pub start: u8,
    /// The sizes of its compute instances, at most 64 (`MAX_COMPUTE_INSTANCES`). If this is left
    /// out, one compute instance fills the instance.
    #[serde(default)]
    pub split: Option<Vec<u8>>,
}

impl Wanted {
    pub fn new(place: Place, split: Option<Vec<u8>>) -> Self {
        Self {
            profile: place.profile,
            start: place.start,
            split,
        }
    }

    pub fn place(&self) -> Place {
        Place::new(&self.profile, self.start)
    }
}

impl From<&Instance> for Wanted {
    fn from(instance: &Instance) -> Self {
        Self::new(instance.place.clone(), Some(instance.split()))
    }
}
