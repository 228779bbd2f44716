//! `migdeck checkpoint`.

use std::path::Path;

use clap::Args;
use migdeck_shared::Problem;

use super::args::CheckpointFileArgs;
use super::{gpus, output_file};
use crate::cli::Context;
use crate::integrations::mig_parted::Checkpoint;
use crate::json;

#[derive(Args, Clone, Debug)]
pub struct CheckpointArgs {
    #[command(flatten)]
    file: CheckpointFileArgs,
}

impl CheckpointArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let path = self.file.path("checkpoint", context)?;
        let checkpoint = Checkpoint::of(&gpus::read_stable(context)?)?;
        output_file::write(path, &format!("{}\n", json::line(&checkpoint)))?;
        if path != Path::new(output_file::STDOUT) {
            context.print_result(&checkpoint, "MIG configuration checkpointed successfully");
        }
        Ok(())
    }
}
