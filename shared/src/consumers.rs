//! What other software must be told in order to use an instance.

use std::collections::BTreeMap;

use crate::{Gpu, GpuPlan, Mode, names};

/// Each consumer's name, and a line that is ready to paste. `name` is the compute instance's.
pub fn lines(uuid: &str, name: &str) -> [(&'static str, String); 5] {
    [
        ("A shell", format!("export CUDA_VISIBLE_DEVICES={uuid}")),
        ("Docker", format!("docker run --gpus device={uuid} IMAGE")),
        (
            "Podman",
            format!("podman run --device nvidia.com/gpu={uuid} IMAGE"),
        ),
        (
            "Kubernetes",
            format!(
                "resources: {{limits: {{{}: 1}}}}",
                kubernetes_resource(name)
            ),
        ),
        ("A Slurm job", format!("--gres=gpu:{name}:1")),
    ]
}

/// Under the device plugin's `mixed` strategy.
pub fn kubernetes_resource(name: &str) -> String {
    format!("nvidia.com/mig-{}", name.replace('+', "."))
}

/// Why NVIDIA's device plugin would not offer the node's devices once `plans` are applied, under
/// this MIG strategy.
pub fn plugin_objection(strategy: &str, plans: &[GpuPlan], gpus: &[Gpu]) -> Option<String> {
    let shapes = Vec::from_iter(gpus.iter().map(|gpu| shape_after(plans, gpu)));
    let with_mig = Vec::from_iter(
        shapes
            .iter()
            .filter(|shape| shape.mig.is_some_and(|mig| mig.current == Mode::On)),
    );
    let instances = Vec::from_iter(with_mig.iter().flat_map(|shape| shape.layout.instances()));
    let is_split = |it: &&crate::Instance| {
        it.compute
            .iter()
            .any(|part| names::of_compute(&it.place.profile, part.slices) != it.place.profile)
    };
    let what = match strategy {
        _ if with_mig.is_empty() => return None,
        "none" => "offers whole GPUs and no instances",
        _ if instances.iter().any(is_split) => "has no resource for a part of a split instance",
        "single" if with_mig.len() < shapes.len() => {
            "fails unless all the node's GPUs have MIG on, or none"
        }
        "single" if with_mig.iter().any(|shape| shape.layout.is_empty()) => {
            "fails if a GPU has MIG on and no instance"
        }
        "single"
            if instances
                .iter()
                .any(|it| it.place.profile != instances[0].place.profile) =>
        {
            "fails unless all the node's instances have one profile"
        }
        _ => return None,
    };
    Some(format!(
        "Under its `{strategy}` strategy the device plugin {what}, so new pods may get no GPU here."
    ))
}

fn shape_after(plans: &[GpuPlan], gpu: &Gpu) -> crate::Shape {
    plans
        .iter()
        .find(|plan| plan.gpu.uuid == gpu.id.uuid)
        .map_or_else(|| gpu.shape(), |plan| plan.after.clone())
}

/// The node's line for slurm.conf once `plans` are applied. A type need only be part of the name
/// that Slurm detects.
pub fn gres(plans: &[GpuPlan], gpus: &[Gpu]) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for gpu in gpus {
        let shape = shape_after(plans, gpu);
        if shape.mig.is_none_or(|mig| mig.current == Mode::Off) {
            *counts
                .entry(gpu.id.name.to_ascii_lowercase().replace(' ', "_"))
                .or_default() += 1;
        }
        for instance in shape.layout.instances() {
            for compute in &instance.compute {
                *counts
                    .entry(names::of_compute(&instance.place.profile, compute.slices))
                    .or_default() += 1;
            }
        }
    }
    format!(
        "Gres={}",
        counts
            .iter()
            .map(|(kind, count)| format!("gpu:{kind}:{count}"))
            .collect::<Vec<_>>()
            .join(",")
    )
}
