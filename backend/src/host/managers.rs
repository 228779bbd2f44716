//! Finds other tools on the host that manage MIG.

use migdeck_shared::{Code, Owner, Problem};

use super::{Freshness, Host, cgroup};

/// A program that changes MIG layouts by itself.
pub(super) struct Manager {
    pub program: &'static str,
    /// The product that the program belongs to.
    product: &'static str,
    /// What it does to instances that another tool has created.
    effect: &'static str,
}

const DESTROYS_IDLE: &str = "may destroy idle instances that it doesn't know";

pub(super) const MANAGERS: [Manager; 5] = [
    Manager {
        program: "nvidia-mig-manager",
        product: "NVIDIA's mig-manager",
        effect: "applies its node label again, clearing the GPUs",
    },
    Manager {
        program: "migagent",
        product: "nos",
        effect: DESTROYS_IDLE,
    },
    Manager {
        program: "vGPUmonitor",
        product: "HAMi",
        effect: DESTROYS_IDLE,
    },
    Manager {
        program: "gpu-kubelet-plugin",
        product: "The DRA driver",
        effect: DESTROYS_IDLE,
    },
    Manager {
        program: "nvidia-dra-plugin",
        product: "The DRA driver",
        effect: DESTROYS_IDLE,
    },
];

const MIG_PARTED_UNIT: &str = "nvidia-mig-manager.service";

impl Host {
    /// A warning for each other MIG manager. While there is one, migdeck restores no layout after
    /// a reboot.
    pub fn other_managers(&self, freshness: Freshness) -> Vec<Problem> {
        let programs = self.programs(freshness);
        let mut warnings = Vec::new();
        for manager in &MANAGERS {
            let running = programs
                .iter()
                .find(|program| program.name == manager.program && self.is_trusted(program.pid));
            if let Some(program) = running {
                let message = format!(
                    "{} runs here (PID {}), and {}.",
                    manager.product, program.pid, manager.effect
                );
                warnings.push(warning(message, "keep it off this node"));
            }
        }
        if self.is_unit_enabled(MIG_PARTED_UNIT) {
            warnings.push(warning(
                format!("mig-parted's {MIG_PARTED_UNIT} is enabled, and sets the layouts at boot."),
                "run `systemctl disable nvidia-mig-manager`",
            ));
        }
        warnings
    }

    /// A real manager runs as root or in a pod. Without this check, any user could turn off the
    /// restore by giving a program a manager's name.
    fn is_trusted(&self, pid: u32) -> bool {
        if self.runs_as_root(pid) {
            return true;
        }
        let Some(cgroups) = self.read(&format!("proc/{pid}/cgroup")) else {
            return false;
        };
        // Users can create cgroups of any name below their own slice.
        !cgroups.contains("/user.slice/")
            && matches!(cgroup::owner(&cgroups), Some(Owner::Pod { .. }))
    }

    /// systemd enables a unit by linking it into a `.wants` or `.requires` directory.
    fn is_unit_enabled(&self, unit: &str) -> bool {
        self.entries("etc/systemd/system").any(|entry| {
            let directory = entry.path();
            let lists_dependencies = directory
                .extension()
                .is_some_and(|extension| extension == "wants" || extension == "requires");
            lists_dependencies && directory.join(unit).is_symlink()
        })
    }
}

fn warning(message: String, how_to_stop: &str) -> Problem {
    let remedy = format!(
        "Let one tool manage MIG: {how_to_stop}, or run migdeck with --read-only. \
         Until then migdeck restores nothing after a reboot."
    );
    Problem::new(Code::OtherManager, message, remedy)
}
