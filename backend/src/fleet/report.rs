//! A node's state in the short form that a hub keeps.

use std::sync::Arc;

use migdeck_shared::api::Snapshot;
use migdeck_shared::fleet::{Geometry, NodeState};

/// What a node reports about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub state: NodeState,
    /// Explains a state other than `Ready`.
    pub note: Option<String>,
    pub geometry: Arc<Geometry>,
}

impl Report {
    pub fn of(snapshot: &Snapshot) -> Self {
        let geometry = snapshot.nodes.first().map(Geometry::of).unwrap_or_default();
        let mut report = Self {
            state: NodeState::Ready,
            note: None,
            geometry: Arc::new(geometry),
        };
        let mut operations = snapshot.operations.iter();
        if let Some(running) = operations.find(|operation| operation.outcome.is_none()) {
            report.state = NodeState::Changing;
            report.note = Some(format!(
                "{} is applying: {}.",
                running.actor.name,
                running.summary()
            ));
        } else if let Some(problem) = &report.geometry.problem {
            report.state = NodeState::Problem;
            report.note = Some(problem.clone());
        }
        report
    }
}
