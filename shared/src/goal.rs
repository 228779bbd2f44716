//! What is wanted of one GPU.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Instance, Layout, Mode, Place};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Target {
    /// MIG mode changes only when it is named here.
    pub mode: Option<Mode>,
    /// Without a goal the layout stays, unless MIG is to go off.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Goal {
    /// Exactly these instances at these starts.
    Layout { instances: Vec<Wanted> },
    /// So many of each profile, anywhere. `1c.4g.24gb` counts compute instances.
    Counts { counts: BTreeMap<String, u32> },
    /// One more instance. Idle ones are kept, and moved if they must be; `on_demand` lets them be discarded.
    Request {
        profile: String,
        #[serde(default)]
        on_demand: bool,
    },
}

impl Goal {
    /// The goal that `layout` meets with no step.
    pub fn exactly(layout: &Layout) -> Self {
        Self::Layout {
            instances: layout.instances().iter().map(Wanted::from).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub profile: String,
    pub start: u8,
    /// The sizes of its compute instances. Left out, one compute instance fills it.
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
