//! `migdeck generate-config`.

use std::path::Path;

use clap::Args;
use migdeck_shared::{Code, Gpu, Problem, preset};

use super::args::{FormatArgs, non_empty};
use super::{gpus, output_file};
use crate::cli::Context;
use crate::output::warn;

#[derive(Args, Clone, Debug)]
pub struct GenerateConfigArgs {
    /// The file to write [default: standard output]
    #[arg(short = 'f', long, env = "MIG_PARTED_OUTPUT_FILE", value_name = "FILE")]
    output_file: Option<String>,
    #[command(flatten)]
    format: FormatArgs,
    /// Write configs for these GPU models instead. No GPU is needed
    #[arg(long, value_delimiter = ',', value_name = "BOARDS")]
    board: Vec<String>,
}

impl GenerateConfigArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let gpus = if self.board.is_empty() {
            gpus::read_stable(context)?
        } else {
            gpus::from_recorded_boards(&self.board, &[])?
        };
        if gpus.iter().all(|gpu| gpu.board.is_none()) {
            return Err(Problem::new(
                Code::NoMig,
                "No GPU here lists any MIG profile.",
                "This needs a GPU that supports MIG, and older drivers list no profiles while MIG is off. Turn MIG \
                 on, or name the board with --board.",
            ));
        }
        warn_of_unknown_profiles(&gpus);
        let path = non_empty(&self.output_file).unwrap_or(output_file::STDOUT);
        let text = self.format.render(&preset::generated(&gpus), context);
        output_file::write(Path::new(path), &text)
    }
}

/// A GPU's profiles are known if any GPU of the same model lists them.
fn warn_of_unknown_profiles(gpus: &[Gpu]) {
    for gpu in gpus {
        let are_known = gpus
            .iter()
            .any(|other| other.pci_id == gpu.pci_id && other.board.is_some());
        if gpu.mig.is_some() && !are_known {
            warn(format_args!(
                "{} lists no profiles while MIG is off, so there are no configs for it.",
                gpu.id
            ));
        }
    }
}
