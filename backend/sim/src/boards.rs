//! The recorded boards of `assets/boards/boards.json`, and the compute profiles inside their instances.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Board {
    pub key: String,
    pub architecture: Architecture,
    pub products: Vec<Product>,
    pub total_mib: u64,
    pub placement_units: u32,
    /// Empty on a card without MIG.
    pub profiles: Vec<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    Turing,
    Ampere,
    Hopper,
    Blackwell,
}

#[derive(Debug, Deserialize)]
pub struct Product {
    pub name: String,
    pub pci_device_id: String,
}

#[derive(Debug, Deserialize)]
pub struct Profile {
    pub name: String,
    pub id: u32,
    pub enum_index: u32,
    pub compute_slices: u32,
    pub max_instances: u32,
    pub memory_gib: f64,
    pub sm: u32,
    pub ce: u32,
    pub dec: u32,
    pub enc: u32,
    pub jpeg: u32,
    pub ofa: u32,
    pub placements: Placements,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Placements {
    pub starts: Vec<u32>,
    pub size: u32,
}

#[derive(Clone, Debug)]
pub struct ComputeProfile {
    /// Also its index.
    pub id: u32,
    pub slices: u32,
    pub sm: u32,
    pub placements: Placements,
}

/// Profile indices from here on are answered with INVALID_ARGUMENT, as driver 580 does.
pub const PROFILE_INDICES: u32 = 17;
pub const COMPUTE_PROFILE_INDICES: u32 = 8;
/// Every simulated card has this one.
pub const PCI_SUBSYSTEM_ID: u32 = 0x16C1_10DE;

static BOARDS: LazyLock<Vec<Board>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        boards: Vec<Board>,
    }
    #[expect(clippy::expect_used, reason = "the file is part of the build, and every test of this crate reads it")]
    let mut file: File =
        serde_json::from_str(include_str!("../../../assets/boards/boards.json")).expect("boards.json is well formed");
    file.boards.push(Board {
        key: "t4".into(),
        architecture: Architecture::Turing,
        products: vec![Product { name: "Tesla T4".into(), pci_device_id: "0x1EB8".into() }],
        total_mib: 15360,
        placement_units: 0,
        profiles: Vec::new(),
    });
    file.boards
});

/// The recorded boards, then a T4, which has no MIG.
pub fn all() -> &'static [Board] {
    &BOARDS
}

pub fn named(key: &str) -> Result<&'static Board, crate::Error> {
    let key = key.trim().to_lowercase();
    let key = match key.as_str() {
        "a100" => "a100-80gb",
        "h100" => "h100-80gb-sxm",
        key => key,
    };
    all().iter().find(|board| board.key == key).ok_or_else(|| {
        let keys: Vec<&str> = all().iter().map(|board| board.key.as_str()).collect();
        crate::Error::Scene(format!("There is no board \"{key}\". The boards are {}.", keys.join(", ")))
    })
}

impl Product {
    /// Device id, then NVIDIA's vendor id.
    pub fn pci_id(&self) -> u32 {
        u32::from_str_radix(self.pci_device_id.trim_start_matches("0x"), 16).unwrap_or(0) << 16 | 0x10DE
    }
}

impl Board {
    pub fn profile(&self, id: u32) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.id == id)
    }

    pub fn product_name(&self) -> &str {
        self.products.first().map_or("", |product| &product.name)
    }

    pub fn pci_id(&self) -> u32 {
        self.products.first().map_or(0, Product::pci_id)
    }

    /// Hopper and later measure utilisation per instance.
    pub fn has_gpm(&self) -> bool {
        matches!(self.architecture, Architecture::Hopper | Architecture::Blackwell)
    }

    /// The compute profiles of an instance. `shifted` gives placements other than the ones that migdeck assumes.
    pub fn compute_profiles(&self, parent: &Profile, shifted: bool) -> Vec<ComputeProfile> {
        let whole = parent.compute_slices;
        let sm_per_slice = self.profiles.iter().map(|profile| profile.sm).min().unwrap_or(0);
        let has_larger_1c = self.architecture == Architecture::Blackwell && whole == 1 && parent.sm > sm_per_slice;
        let mut profiles = Vec::new();
        for (id, slices) in [(0, 1), (1, 2), (2, 3), (3, 4), (4, 7)] {
            let starts: Vec<u32> = match (slices, whole) {
                (2, 3) if shifted => vec![1],
                (3, 4) => Vec::new(),
                (3, 7) => vec![0, 4],
                _ => (0..whole / slices).map(|n| n * slices).collect(),
            };
            let full = slices == whole && !has_larger_1c;
            let size = if shifted && slices == whole { slices.next_power_of_two() } else { slices };
            if !starts.is_empty() {
                profiles.push(ComputeProfile {
                    id,
                    slices,
                    sm: if full { parent.sm } else { sm_per_slice * slices },
                    placements: Placements { starts, size },
                });
            }
        }
        if has_larger_1c {
            profiles.push(ComputeProfile {
                id: 7,
                slices: 1,
                sm: parent.sm,
                placements: Placements { starts: vec![0], size: 1 },
            });
        }
        profiles
    }
}

impl Profile {
    /// The tables round to hundredths of a GiB, and the driver's sizes are multiples of 64 MiB.
    pub fn memory_mib(&self) -> u64 {
        (self.memory_gib * 16.0).round() as u64 * 64
    }

    pub fn engines(&self) -> [u32; 5] {
        [self.ce, self.dec, self.enc, self.jpeg, self.ofa]
    }
}
