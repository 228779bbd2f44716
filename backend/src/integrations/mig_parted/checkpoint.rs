//! Checkpoints: each GPU's mode and instances, with their placements, by UUID.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::{
    Code, Goal, Gpu, LiveCompute, LiveInstance, Mode, Problem, Target, Wanted, text,
};
use serde::{Deserialize, Serialize};

use super::Scope;

/// The slices of each of NVML's compute instance profiles. The last is a 1c with more SMs.
const COMPUTE_SLICES: [u8; 8] = [1, 2, 3, 4, 7, 8, 6, 1];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Checkpoint {
    version: String,
    mig_state: State,
}

/// An empty list is written as `null` throughout.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    #[serde(deserialize_with = "Option::deserialize")]
    devices: Option<Vec<Device>>,
}

/// A list that is missing is an error: read as empty, a misspelt key would destroy instances.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Device {
    #[serde(rename = "UUID")]
    uuid: String,
    mig_mode: u8,
    #[serde(deserialize_with = "Option::deserialize")]
    gpu_instances: Option<Vec<Instance>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    /// The profile's position in NVML's list, not the id that nvidia-smi prints.
    #[serde(rename = "ProfileID")]
    profile_index: u32,
    placement: Placement,
    #[serde(deserialize_with = "Option::deserialize")]
    compute_instances: Option<Vec<Compute>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Placement {
    start: u8,
    size: u8,
}

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Compute {
    #[serde(rename = "ProfileID")]
    profile_index: usize,
    #[serde(rename = "EngProfileID", default)]
    engine_profile: u32,
}

fn listed<T>(items: Vec<T>) -> Option<Vec<T>> {
    Some(items).filter(|items| !items.is_empty())
}

impl Checkpoint {
    pub fn of(gpus: &[Gpu]) -> Result<Self, Problem> {
        let device = |gpu: &Gpu| {
            let instances = gpu.instances.iter().map(|live| Instance::of(gpu, live));
            let unknown = || {
                Problem::new(
                    Code::UnknownProfile,
                    format!(
                        "{} has an instance of a profile that the driver doesn't list.",
                        gpu.id
                    ),
                    "See `migdeck status`.",
                )
            };
            let mut instances: Vec<Instance> =
                instances.collect::<Option<_>>().ok_or_else(unknown)?;
            instances.sort_by_key(|instance| instance.profile_index);
            Ok(Device {
                uuid: gpu.id.uuid.to_string(),
                mig_mode: (gpu.mode() == Some(Mode::On)).into(),
                gpu_instances: listed(instances),
            })
        };
        let devices = gpus
            .iter()
            .filter(|gpu| gpu.mig.is_some())
            .map(device)
            .collect::<Result<_, Problem>>()?;
        Ok(Self {
            version: "v1".into(),
            mig_state: State {
                devices: listed(devices),
            },
        })
    }

    pub fn parse(file_name: &str, text: &str) -> Result<Self, Problem> {
        let wrong = |what: String| {
            Problem::bad_request(
                format!("{file_name} is not a checkpoint: {what}."),
                "Give a file that `checkpoint` wrote. A config goes to `apply`.",
            )
        };
        let read: Self = serde_json::from_str(text).map_err(|cause| wrong(cause.to_string()))?;
        if read.version == "v1" {
            Ok(read)
        } else {
            Err(wrong(format!("its version is {}, not v1", read.version)))
        }
    }

    pub fn requests(&self, gpus: &[Gpu], scope: Scope) -> Result<Vec<GpuRequest>, Problem> {
        let request = |device: &Device| {
            let Some(gpu) = gpus.iter().find(|gpu| gpu.id.uuid == *device.uuid) else {
                let remedy = format!(
                    "A checkpoint is for the GPUs that it was made of, and this node has {}. For other GPUs, use `export` and `apply`.",
                    text::list(gpus.iter().map(|gpu| &gpu.id.uuid), "and")
                );
                return Err(Problem::new(
                    Code::NotFound,
                    format!("The checkpoint's {} is not here.", device.uuid),
                    remedy,
                ));
            };
            device
                .target(gpu, scope)
                .map(|target| GpuRequest::new(&gpu.id, target))
                .map_err(|what| {
                    Problem::bad_request(
                        format!("The checkpoint doesn't fit {}: {what}.", gpu.id),
                        "It has been edited, or the driver has other profiles now. Make a new one.",
                    )
                })
        };
        self.mig_state
            .devices
            .iter()
            .flatten()
            .map(request)
            .collect()
    }
}

impl Device {
    fn target(&self, gpu: &Gpu, scope: Scope) -> Result<Target, String> {
        let mode = *[Mode::Off, Mode::On]
            .get(usize::from(self.mig_mode))
            .ok_or("MigMode must be 0 or 1")?;
        let instances = self
            .gpu_instances
            .iter()
            .flatten()
            .filter(|_| scope == Scope::Everything)
            .map(|instance| instance.wanted(gpu));
        Ok(scope.of(Target {
            mode: Some(mode),
            goal: Some(Goal::Layout {
                instances: instances.collect::<Result<_, _>>()?,
            }),
        }))
    }
}

impl Instance {
    fn of(gpu: &Gpu, live: &LiveInstance) -> Option<Self> {
        let profile = gpu.board.as_ref()?.profile(&live.place.profile)?;
        let compute = |live: &LiveCompute| {
            let mut alike = (0..COMPUTE_SLICES.len())
                .filter(|&index| COMPUTE_SLICES[index] == live.geometry.slices);
            let profile_index = alike
                .clone()
                .find(|&index| index == live.profile_id as usize)
                .or(alike.next())?;
            Some(Compute {
                profile_index,
                engine_profile: 0,
            })
        };
        let mut compute: Vec<Compute> = live.compute.iter().map(compute).collect::<Option<_>>()?;
        compute.sort();
        Some(Self {
            profile_index: profile.index,
            placement: Placement {
                start: live.place.start,
                size: profile.size,
            },
            compute_instances: listed(compute),
        })
    }

    fn wanted(&self, gpu: &Gpu) -> Result<Wanted, String> {
        let Placement { start, size } = self.placement;
        let profile = gpu
            .board
            .iter()
            .flat_map(|board| &board.profiles)
            .find(|profile| (profile.index, profile.size) == (self.profile_index, size));
        let profile = profile.ok_or_else(|| {
            format!(
                "it has no profile with the ProfileID {} and the Size {size}",
                self.profile_index
            )
        })?;
        let slices = |compute: &Compute| {
            COMPUTE_SLICES
                .get(compute.profile_index)
                .copied()
                .ok_or_else(|| {
                    format!(
                        "no compute instance has the ProfileID {}",
                        compute.profile_index
                    )
                })
        };
        let split = self
            .compute_instances
            .iter()
            .flatten()
            .map(slices)
            .collect::<Result<_, _>>()?;
        Ok(Wanted {
            profile: profile.name.clone(),
            start,
            split: Some(split),
        })
    }
}
