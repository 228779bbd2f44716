//! `migdeck apply`.

use clap::Args;

use super::args::ConfigArgs;
use super::change::{HookedChange, HookedChangeArgs, Source};
use crate::cli::{CommandResult, Context};
use crate::config::switch;

#[derive(Args, Clone, Debug)]
#[command(mut_args = switch)]
pub struct ApplyArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// Succeed even if the new mode stays pending until a reset or a reboot
    #[arg(short = 's', long, env = "MIG_PARTED_SKIP_RESET", value_name = "BOOL")]
    skip_reset: Option<bool>,
    #[command(flatten)]
    change: HookedChangeArgs,
}

impl ApplyArgs {
    pub fn run(self, context: &Context) -> CommandResult {
        let config = self.config.read("apply", context)?;
        let skip_reset = self.skip_reset == Some(true);
        let config_file = self.config.config_file.unwrap_or_default();
        let selected_config = self.config.selected_config.unwrap_or_default();
        let change = HookedChange {
            args: &self.change,
            source: Source::Config(&config),
            hook_variables: vec![
                ("MIG_PARTED_CONFIG_FILE", config_file),
                ("MIG_PARTED_SELECTED_CONFIG", selected_config),
                ("MIG_PARTED_SKIP_RESET", skip_reset.to_string()),
            ],
            may_leave_mode_pending: skip_reset,
            success: "MIG configuration applied successfully",
        };
        change.run(context)
    }
}
