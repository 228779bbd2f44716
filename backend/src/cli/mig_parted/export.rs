//! `migdeck export`.

use clap::Args;
use migdeck_shared::preset::{self, Preset, PresetEntry};
use migdeck_shared::{Gpu, Problem};

use super::args::{FormatArgs, non_empty};
use super::gpus;
use crate::cli::Context;
use crate::output::{print, warn};

#[derive(Args, Clone, Debug)]
pub struct ExportArgs {
    #[command(flatten)]
    format: FormatArgs,
    /// The config's name [default: current]
    #[arg(
        short = 'l',
        long,
        env = "MIG_PARTED_CONFIG_LABEL",
        value_name = "NAME"
    )]
    config_label: Option<String>,
}

impl ExportArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let gpus = gpus::read_stable(context)?;
        let mut entries = Vec::new();
        for gpu in &gpus {
            warn_of_empty_instances(gpu);
            entries.push((gpu, PresetEntry::like(gpu, &gpu.shape()).counted()));
        }
        let current = Preset {
            name: non_empty(&self.config_label).unwrap_or("current").into(),
            entries: preset::merged(entries),
            saved: None,
        };
        print(self.format.render(&[current], context).as_bytes())
    }
}

fn warn_of_empty_instances(gpu: &Gpu) {
    for instance in &gpu.instances {
        if instance.compute.is_empty() {
            warn(format_args!(
                "{} on {} has no compute instance, which a config can't express. Applying the exported config would destroy that instance.",
                instance.place, gpu.id
            ));
        }
    }
}
