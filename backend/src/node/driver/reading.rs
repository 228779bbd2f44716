//! What the driver says, before holds are worked out.

use migdeck_shared::{ComputeProfile, Memory, Mig, Recovery, Telemetry};
use serde::{Deserialize, Serialize};

use super::{DriverError, DriverResult};

/// Earlier drivers lack the process lists that migdeck reads, or lay their entries out differently.
pub const MIN_DRIVER_VERSION: [u32; 2] = [535, 104];
/// `NVML_DEVICE_ARCH_AMPERE`.
const AMPERE: u32 = 7;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct System {
    pub driver_version: String,
    pub simulated: bool,
    pub gpu_count: u32,
}

impl System {
    /// Fails if the driver is too old. A version that is not made of numbers is taken to be a new one.
    pub(super) fn if_supported(self) -> DriverResult<Self> {
        let version: Result<Vec<u32>, _> = self
            .driver_version
            .split('.')
            .take(2)
            .map(str::parse)
            .collect();
        if version.is_ok_and(|version| version[..] < MIN_DRIVER_VERSION[..]) {
            return Err(DriverError::TooOld {
                version: self.driver_version,
            });
        }
        Ok(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub pci_id: u32,
    pub pci_subsystem_id: u32,
    pub pci_bus_id: Option<String>,
    /// NVML's number for it.
    pub architecture: Option<u32>,
    /// The N of /dev/nvidiaN.
    pub minor: Option<u32>,
    /// Whether this machine is a VM that has the GPU passed through.
    pub is_passed_through: bool,
}

impl Identity {
    /// Whether a change of MIG mode resets the GPU, as it does before Hopper. If the driver doesn't say, it may.
    pub fn resets_for_mode_change(&self) -> bool {
        self.architecture
            .is_none_or(|architecture| architecture <= AMPERE)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub mig: Option<Mig>,
    /// Ordered by start. Listing them takes a privilege that the rest of the reading doesn't.
    pub instances: DriverResult<Vec<InstanceReading>>,
    pub processes: DriverResult<Vec<ProcessReading>>,
    pub vms: DriverResult<Vec<VmReading>>,
    pub telemetry: Telemetry,
    /// The driver's recovery action, as it numbers them. Older drivers have none.
    pub recovery_action: Option<u64>,
}

impl Reading {
    /// The other actions concern traffic between GPUs, and leave this one usable.
    pub fn recovery(&self) -> Option<Recovery> {
        match self.recovery_action? {
            1 | 4 => Some(Recovery::Reset),
            2 => Some(Recovery::Reboot),
            _ => None,
        }
    }
}

/// A VM with a vGPU on this GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmReading {
    pub id: String,
    pub instance: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceReading {
    pub id: u32,
    pub profile_id: u32,
    pub start: u8,
    /// In the driver's order.
    pub compute_kinds: Vec<ComputeKind>,
    /// Ordered by start.
    pub compute: Vec<ComputeReading>,
    pub memory: Option<Memory>,
    pub utilisation_percent: Option<u8>,
}

impl InstanceReading {
    /// The compute profile to create for a size. Several can have it: for the size that fills the instance it is the
    /// one with the most SMs, and otherwise the first.
    pub fn kind_for(&self, slices: u8) -> Option<&ComputeKind> {
        let fills = self
            .compute_kinds
            .iter()
            .all(|kind| kind.profile.slices <= slices);
        let alike = self
            .compute_kinds
            .iter()
            .filter(|kind| kind.profile.slices == slices);
        alike.min_by_key(|kind| std::cmp::Reverse(if fills { kind.sms } else { 0 }))
    }

    pub fn kind(&self, id: u32) -> Option<&ComputeKind> {
        self.compute_kinds.iter().find(|kind| kind.id == id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComputeKind {
    pub id: u32,
    pub sms: u32,
    pub profile: ComputeProfile,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComputeReading {
    pub id: u32,
    pub profile_id: u32,
    pub start: u8,
    pub size: u8,
    pub uuid: Option<String>,
    /// The index of its MIG device.
    pub device_index: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessReading {
    pub pid: u32,
    pub instance: Option<u32>,
    pub compute: Option<u32>,
    pub memory_mib: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    MigChanged,
    Xid { code: u64, instance: Option<u32> },
}
