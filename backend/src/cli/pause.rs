//! `migdeck pause` and `migdeck resume`.

use migdeck_shared::api::Action;
use migdeck_shared::{Code, Problem};

use super::Context;
use crate::service::Service;

pub fn pause(context: &Context) -> Result<(), Problem> {
    let success = "Paused: migdeck has released the driver. Run `migdeck resume` to continue.";
    send_to_daemon(&Action::Pause {}, success, context)
}

pub fn resume(context: &Context) -> Result<(), Problem> {
    send_to_daemon(&Action::Resume {}, "Resumed.", context)
}

fn send_to_daemon(action: &Action, success: &str, context: &Context) -> Result<(), Problem> {
    let Some(daemon) = context.daemon()? else {
        return Err(Problem::new(
            Code::Unreachable,
            "No daemon is running, so migdeck has nothing to pause or resume.",
            "If a daemon uses another directory, give that with --data-dir.",
        ));
    };
    daemon.act(action)?;
    context.print_result(action, success);
    Ok(())
}

pub fn is_paused(daemon: &dyn Service) -> Result<bool, Problem> {
    let state = daemon.state()?;
    let mut problems = state.nodes.iter().flat_map(|node| &node.problems);
    Ok(problems.any(|problem| problem.code == Code::Paused))
}
