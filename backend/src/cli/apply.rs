//! `migdeck apply`: a config from one of nvidia-mig-parted's files.

use std::path::PathBuf;

use clap::Args;
use migdeck_shared::Problem;

use super::change::{self, ChangeOptions};
use super::config::Config;
use super::output::warn;
use super::{Done, input};
use crate::console::Console;

#[derive(Args, Clone, Debug)]
pub struct Apply {
    /// A mig-parted file in YAML or JSON, or - for standard input
    #[arg(short = 'f', long, env = "MIG_PARTED_CONFIG_FILE", value_name = "FILE")]
    config_file: PathBuf,
    /// The config to apply, if the file has several
    #[arg(short = 'c', long, env = "MIG_PARTED_SELECTED_CONFIG", value_name = "NAME")]
    selected_config: Option<String>,
    #[command(flatten)]
    pub change: ChangeOptions,
}

impl Apply {
    pub fn run(&self, console: &dyn Console, as_json: bool) -> Done {
        let name = input::name(&self.config_file);
        let config = Config::parse(
            &name,
            &input::read_text(&self.config_file)?,
            self.selected_config.as_deref().filter(|name| !name.is_empty()),
        )?;
        let node = super::this_node(console)?;
        let (requests, warnings) = config.requests(&node.gpus)?;
        warnings.iter().for_each(warn);
        if requests.is_empty() {
            let remedy =
                "Check its devices and device-filter against `migdeck status`, or choose another config with -c.";
            warn(Problem::bad_request("The config selects no GPU with MIG here.", remedy));
        }
        change::run(console, requests, &self.change, as_json, "MIG configuration applied successfully")
    }
}
