//! Stands in for this module in a build without the `kubernetes` feature, such as `./dev demo`
//! makes.

use std::path::Path;

use migdeck_shared::Problem;

use crate::host::{Host, KUBELET_SOCKET};
use crate::node::holds::HoldSource;

/// Fails on a Kubernetes node, because the instances of its pods would look idle.
pub fn kubelet_holds(host_root: &Path) -> Result<Option<Box<dyn HoldSource>>, Problem> {
    if Host::new(host_root).path(KUBELET_SOCKET).exists() {
        return Err(not_built());
    }
    Ok(None)
}

pub fn not_built() -> Problem {
    Problem::bad_request(
        "This migdeck was built without Kubernetes support.",
        "Build it with the default features, as `cargo build` does.",
    )
}
