//! `migdeck health`.

use migdeck_shared::{Code, Problem};
use serde_json::json;

use super::Context;
use crate::service::Service;

pub fn run(context: &Context) -> Result<(), Problem> {
    let Some(daemon) = context.daemon()? else {
        let data_dir = context.settings.data_dir.display();
        return Err(Problem::new(
            Code::Unreachable,
            format!("No daemon answers in {data_dir}."),
            "Start one with `migdeck serve`. If it uses another directory, give that with --data-dir.",
        ));
    };
    daemon.state()?;
    context.print_result(&json!({"healthy": true}), "The daemon answers.");
    Ok(())
}
