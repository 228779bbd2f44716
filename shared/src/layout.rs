//! The instances of one GPU and their positions, without ids, holds or telemetry.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A profile and a start position. This is what identifies an instance, because the driver reuses
/// both ids and UUIDs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Place {
    /// In the driver's placement units.
    pub start: u8,
    pub profile: String,
}

impl Place {
    pub fn new(profile: impl Into<String>, start: u8) -> Self {
        Self {
            start,
            profile: profile.into(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.profile, self.start)
    }
}

/// A compute instance's position and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ComputeInstance {
    /// The position inside its instance.
    pub start: u8,
    pub slices: u8,
}

/// A GPU instance and its compute instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Instance {
    #[serde(flatten)]
    pub place: Place,
    /// Ordered by start. Empty if the instance was created without a compute instance.
    pub compute: Vec<ComputeInstance>,
}

impl Instance {
    /// The sizes of the compute instances, largest first.
    pub fn split(&self) -> Vec<u8> {
        sorted_split(self.compute.iter().map(|compute| compute.slices))
    }
}

/// Sorts the sizes of compute instances, largest first.
pub(crate) fn sorted_split(sizes: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let mut split: Vec<u8> = sizes.into_iter().collect();
    split.sort_by(|a, b| b.cmp(a));
    split
}

/// The instances of one GPU. They are always ordered by start, so that equal layouts compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(from = "Vec<Instance>")]
pub struct Layout(Vec<Instance>);

impl Layout {
    pub fn instances(&self) -> &[Instance] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, place: &Place) -> Option<&Instance> {
        self.0.iter().find(|instance| instance.place == *place)
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> + Clone {
        self.0.iter().map(|instance| &instance.place)
    }
}

impl From<Vec<Instance>> for Layout {
    fn from(mut instances: Vec<Instance>) -> Self {
        for instance in &mut instances {
            instance.compute.sort();
        }
        instances.sort();
        Self(instances)
    }
}

impl FromIterator<Instance> for Layout {
    fn from_iter<I: IntoIterator<Item = Instance>>(instances: I) -> Self {
        Self::from(instances.into_iter().collect::<Vec<_>>())
    }
}

/// For example `4g.40gb@0[2c+1c] 3g.40gb@4`. The brackets are left out if one compute instance
/// fills the instance.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("no instances");
        }
        for (index, instance) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_str(" ")?;
            }
            write!(f, "{}", instance.place)?;
            let is_unsplit = match instance.compute[..] {
                [only] => instance
                    .place
                    .profile
                    .starts_with(&format!("{}g", only.slices)),
                _ => false,
            };
            if !is_unsplit {
                let sizes: Vec<String> = instance
                    .compute
                    .iter()
                    .map(|compute| format!("{}c", compute.slices))
                    .collect();
                write!(f, "[{}]", sizes.join("+"))?;
            }
        }
        Ok(())
    }
}
