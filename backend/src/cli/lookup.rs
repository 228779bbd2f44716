//! Finding this machine's node, and the GPU that a user or a request names.

use migdeck_shared::api::{GpuRequest, GpuSelector};
use migdeck_shared::{Code, Gpu, Node, Problem, text};

use crate::node::holds;
use crate::service::Service;

/// Fails if the node has no GPUs, with the reason if one is known.
pub fn this_node(service: &dyn Service) -> Result<Node, Problem> {
    let nodes = service.state()?.nodes;
    let node = nodes.into_iter().next().unwrap_or_default();
    if node.gpus.is_empty() {
        return Err(node.problems.first().cloned().unwrap_or_else(holds::no_gpu));
    }
    Ok(node)
}

/// The GPU that the user named by its index or UUID.
pub fn find_gpu<'a>(node: &'a Node, name: &str) -> Result<&'a Gpu, Problem> {
    let wanted = GpuSelector::Uuid(name.to_owned());
    let found = node
        .gpus
        .iter()
        .find(|gpu| wanted.selects(gpu.id.index, &gpu.id.uuid));
    found.ok_or_else(|| {
        let existing = text::gpus(node.gpus.iter().map(|gpu| gpu.id.index));
        Problem::new(
            Code::NotFound,
            format!("There is no GPU {wanted}."),
            format!("This node has {existing}."),
        )
    })
}

pub fn is_request_for(request: &GpuRequest, gpu: &Gpu) -> bool {
    request.gpu.selects(gpu.id.index, &gpu.id.uuid)
}

/// Fails with the problem of the first GPU that has one.
pub fn require_no_problem<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> Result<(), Problem> {
    for gpu in gpus {
        if let Some(problem) = &gpu.problem {
            return Err(problem.clone().about(&gpu.id));
        }
    }
    Ok(())
}
