//! What other software must be told in order to use an instance.

use std::collections::BTreeMap;

use crate::{Gpu, GpuPlan, Mode, names};

/// Each consumer's name, and a line that is ready to paste. `name` is the compute instance's.
pub fn lines(uuid: &str, name: &str) -> [(&'static str, String); 5] {
    [
        ("A shell", format!("export CUDA_VISIBLE_DEVICES={uuid}")),
        ("Docker", format!("docker run --gpus device={uuid} IMAGE")),
        ("Podman", format!("podman run --device nvidia.com/gpu={uuid} IMAGE")),
        ("Kubernetes", format!("resources: {{limits: {{{}: 1}}}}", kubernetes_resource(name))),
        ("A Slurm job", format!("--gres=gpu:{name}:1")),
    ]
}

/// Under the device plugin's `mixed` strategy.
pub fn kubernetes_resource(name: &str) -> String {
    format!("nvidia.com/mig-{}", name.replace('+', "."))
}

/// The node's line for slurm.conf once `plans` are applied. A type need only be part of the name that Slurm detects.
pub fn gres(plans: &[GpuPlan], gpus: &[Gpu]) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for gpu in gpus {
        let shape = plans
            .iter()
            .find(|plan| plan.gpu.uuid == gpu.id.uuid)
            .map_or_else(|| gpu.shape(), |plan| plan.after.clone());
        if shape.mig.is_none_or(|mig| mig.current == Mode::Off) {
            *counts.entry(gpu.id.name.to_lowercase().replace(' ', "_")).or_default() += 1;
        }
        for instance in shape.layout.instances() {
            for compute in &instance.compute {
                *counts.entry(names::of_compute(&instance.place.profile, compute.slices)).or_default() += 1;
            }
        }
    }
    format!("Gres={}", counts.iter().map(|(kind, count)| format!("gpu:{kind}:{count}")).collect::<Vec<_>>().join(","))
}
