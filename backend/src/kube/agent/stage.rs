//! The stages that an operation goes through on a Kubernetes node, and waiting for one to finish.

use std::time::{Duration, Instant};

use migdeck_shared::api::Operation;
use migdeck_shared::{Code, Problem, text};

use super::kubelet::KubeletError;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Taint,
    WaitForPods,
    PausePlugin,
    Apply,
    ResumePlugin,
    /// Resuming a plugin that an earlier operation left paused. It is never in the journal.
    ResumeStuckPlugin,
    WaitForAllocatable,
    Untaint,
}

impl Stage {
    /// The name in the journal. These must not change: after an upgrade, the new agent finishes the
    /// operation that the old one began.
    pub fn name(self) -> &'static str {
        match self {
            Self::Taint => "Taint the node",
            Self::WaitForPods => "Wait for bound pods to get their devices",
            Self::PausePlugin => "Pause the device plugin",
            Self::Apply => "Check the holds, and apply",
            Self::ResumePlugin => "Resume the device plugin and feature discovery",
            Self::ResumeStuckPlugin => "Resume the device plugin",
            Self::WaitForAllocatable => "Wait for the new allocatable",
            Self::Untaint => "Untaint the node",
        }
    }

    /// Whether the operation's journal says that this stage was begun.
    pub fn was_begun_in(self, operation: &Operation) -> bool {
        let mut journalled = operation.gpus.iter().flat_map(|gpu| &gpu.stages);
        journalled.any(|stage| stage.name == self.name())
    }

    /// Repeats `step` until it succeeds, or fails with its last reason after `timeout`.
    pub fn retry(
        self,
        timeout: Duration,
        step: impl Fn() -> Result<(), Unfinished>,
    ) -> Result<(), Problem> {
        let started = Instant::now();
        while let Err(reason) = step() {
            let elapsed = started.elapsed();
            if elapsed > timeout {
                return Err(self.timed_out(timeout, reason));
            }
            // The longer a stage has taken, the less often the API server is asked.
            std::thread::sleep((elapsed / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
        Ok(())
    }

    fn timed_out(self, timeout: Duration, reason: Unfinished) -> Problem {
        let message = format!(
            "\"{}\" did not end within {} s: {}.",
            self.name(),
            timeout.as_secs(),
            reason.to_string().trim_end_matches('.')
        );
        let remedy = "Look at the node with `kubectl describe node`. If it is only slow, raise \
                      --stage-timeout.";
        Problem::new(Code::Timeout, message, remedy).caused_by(reason)
    }
}

/// Why a stage has not finished yet.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("{}", .0.message)]
    ApiServer(#[from] Problem),
    #[error(transparent)]
    Kubelet(#[from] KubeletError),
    #[error("the kubelet lists no device for {}", text::list(.pods, "and"))]
    PodsWithoutDevices { pods: Vec<String> },
    #[error("{} has not stopped", text::list(.pods, "and"))]
    PluginStillRunning { pods: Vec<String> },
    #[error("the kubelet still offers devices")]
    DevicesStillOffered,
    #[error("the device plugin does not offer {uuid}")]
    DeviceNotOffered { uuid: String },
    #[error("the node's status and its kubelet list different devices")]
    NodeStatusOutdated,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_journal_keeps_the_stage_names_of_earlier_releases() {
        for (stage, name) in [
            (Stage::Taint, "Taint the node"),
            (
                Stage::WaitForPods,
                "Wait for bound pods to get their devices",
            ),
            (Stage::PausePlugin, "Pause the device plugin"),
            (Stage::Apply, "Check the holds, and apply"),
            (
                Stage::ResumePlugin,
                "Resume the device plugin and feature discovery",
            ),
            (Stage::WaitForAllocatable, "Wait for the new allocatable"),
            (Stage::Untaint, "Untaint the node"),
        ] {
            assert_eq!(stage.name(), name);
        }
    }

    #[test]
    fn a_stage_that_times_out_says_what_it_was_waiting_for() {
        let step = || {
            let pods = vec!["plugin".into(), "discovery".into()];
            Err(Unfinished::PluginStillRunning { pods })
        };
        let problem = Stage::PausePlugin.retry(Duration::ZERO, step).unwrap_err();
        assert_eq!(problem.code, Code::Timeout);
        assert_eq!(
            problem.message,
            "\"Pause the device plugin\" did not end within 0 s: plugin and discovery has not \
             stopped."
        );
    }
}
