//! Finding this machine's node, and the GPU that a request is for.

use migdeck_shared::api::{GpuRequest, Snapshot};
use migdeck_shared::{Gpu, Node, Problem};

use crate::node::holds;
use crate::service::Service;

/// Fails if the node has no GPUs, with the reason if one is known.
pub fn this_node(service: &dyn Service) -> Result<Node, Problem> {
    node_of(service.state()?)
}

/// Like [`this_node`], for a state that has already been read.
pub fn node_of(snapshot: Snapshot) -> Result<Node, Problem> {
    let node = snapshot.nodes.into_iter().next().unwrap_or_default();
    if node.gpus.is_empty() {
        return Err(node.problems.first().cloned().unwrap_or_else(holds::no_gpu));
    }
    Ok(node)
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
