//! Finding the GPUs that a request names.

use migdeck_shared::api::{GpuRequest, GpuSelector, Snapshot};
use migdeck_shared::{Code, Gpu, GpuId, Problem, text};

/// The GPU as it was sampled, whether or not it can be read now.
pub fn find<'a>(snapshot: &'a Snapshot, wanted: &GpuSelector) -> Option<&'a Gpu> {
    snapshot
        .gpus()
        .find(|gpu| wanted.selects(gpu.id.index, &gpu.id.uuid))
}

/// The id of a GPU that is about to be read. It fails for one that is lost or hangs, because
/// reading it would hang the request too.
pub fn select(
    snapshot: &Snapshot,
    node: Option<&str>,
    wanted: &GpuSelector,
) -> Result<GpuId, Problem> {
    let mut nodes = snapshot.nodes.iter();
    let Some(node) = nodes.find(|found| node.is_none_or(|name| name == found.name)) else {
        let names = text::list(snapshot.nodes.iter().map(|node| &node.name), "and");
        return Err(Problem::new(
            Code::NotFound,
            "There is no such node.",
            format!("This daemon has {names}."),
        ));
    };
    if node.gpus.is_empty()
        && let Some(problem) = node.problems.first()
    {
        return Err(problem.clone());
    }
    let Some(gpu) = node
        .gpus
        .iter()
        .find(|gpu| wanted.selects(gpu.id.index, &gpu.id.uuid))
    else {
        let gpus = text::gpus(node.gpus.iter().map(|gpu| gpu.id.index));
        return Err(Problem::new(
            Code::NotFound,
            format!("There is no GPU {:.80}.", wanted.to_string()),
            format!("This node has {gpus}. Name one by its index or its UUID."),
        ));
    };
    match &gpu.problem {
        Some(problem) if matches!(problem.code, Code::Timeout | Code::GpuLost) => {
            Err(problem.clone().about(&gpu.id))
        }
        _ => Ok(gpu.id.clone()),
    }
}

/// Each request with its GPU, ordered by index. Fails if a GPU is named twice.
pub fn select_all<'a>(
    snapshot: &Snapshot,
    requests: &'a [GpuRequest],
) -> Result<Vec<(GpuId, &'a GpuRequest)>, Problem> {
    let mut selected: Vec<(GpuId, &GpuRequest)> = Vec::new();
    for request in requests {
        let id = select(snapshot, request.node.as_deref(), &request.gpu)?;
        if selected.iter().any(|(other, _)| *other == id) {
            return Err(Problem::bad_request(
                format!("The request names {id} twice."),
                "Give each GPU one goal.",
            ));
        }
        selected.push((id, request));
    }
    selected.sort_by_key(|(id, _)| id.index);
    Ok(selected)
}
