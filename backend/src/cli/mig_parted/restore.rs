//! `migdeck restore`.

use clap::Args;

use super::args::CheckpointFileArgs;
use super::change::{HookedChange, HookedChangeArgs, Source};
use crate::cli::{CommandResult, Context};
use crate::integrations::mig_parted::Checkpoint;
use crate::user_files;

#[derive(Args, Clone, Debug)]
pub struct RestoreArgs {
    #[command(flatten)]
    file: CheckpointFileArgs,
    #[command(flatten)]
    change: HookedChangeArgs,
}

impl RestoreArgs {
    pub fn run(self, context: &Context) -> CommandResult {
        let path = self.file.path("restore", context)?;
        let checkpoint = Checkpoint::parse(&user_files::name(path), &user_files::read_text(path)?)?;
        let checkpoint_file = self.file.checkpoint_file.unwrap_or_default();
        let change = HookedChange {
            args: &self.change,
            source: Source::Checkpoint(&checkpoint),
            hook_variables: vec![("MIG_PARTED_CHECKPOINT_FILE", checkpoint_file)],
            may_leave_mode_pending: false,
            success: "MIG configuration restored successfully",
        };
        change.run(context)
    }
}
