//! nvidia-mig-parted's commands, with its flags, variables and success lines.

mod apply;
mod assert;
pub mod compat;
mod export;

use std::path::Path;
use std::time::Duration;

use clap::{Args, CommandFactory, Subcommand, ValueEnum};
use migdeck_shared::{Gpu, Problem};

use super::change::ChangeOptions;
use super::{Cli, Done, output};
use crate::config::switch;
use crate::input;
use crate::integrations::mig_parted::{Config, Scope};
use crate::node::holds::HoldResolver;
use crate::service::Service;

#[derive(Subcommand, Clone, Debug)]
pub enum Parted {
    /// Apply a config from a mig-parted file, around whatever is busy
    Apply(Apply),
    /// Check that a config is applied, that it is valid, or that it fits a board
    Assert(Assert),
    /// Print the GPUs' modes and instances as a config
    Export(Export),
    /// Write the configs that this node's boards offer
    GenerateConfig(Generate),
    /// Write the GPUs' modes and instances, with their placements, to a file
    Checkpoint(CheckpointFile),
    /// Go back to a checkpoint, around whatever is busy
    Restore(Restore),
}

// Paths are text, and none is required here: an empty variable counts as unset, and `required` has mig-parted's words.

#[derive(Args, Clone, Debug)]
pub struct Selection {
    /// A mig-parted file in YAML or JSON, or - for standard input
    #[arg(short = 'f', long, env = "MIG_PARTED_CONFIG_FILE", value_name = "FILE")]
    config_file: Option<String>,
    /// The config, if the file has several
    #[arg(
        short = 'c',
        long,
        env = "MIG_PARTED_SELECTED_CONFIG",
        value_name = "NAME"
    )]
    selected_config: Option<String>,
}

#[derive(Args, Clone, Debug)]
#[command(mut_args = switch)]
pub struct ModeOnly {
    /// Only MIG mode counts, not the instances
    #[arg(
        short = 'm',
        long,
        env = "MIG_PARTED_MODE_CHANGE_ONLY",
        value_name = "BOOL"
    )]
    mode_only: Option<bool>,
}

#[derive(Args, Clone, Debug)]
pub struct Changing {
    /// Hooks to run around the change, as the caller
    #[arg(short = 'k', long, env = "MIG_PARTED_HOOKS_FILE", value_name = "FILE")]
    hooks_file: Option<String>,
    #[command(flatten)]
    mode: ModeOnly,
    #[command(flatten)]
    options: ChangeOptions,
}

#[derive(Args, Clone, Debug)]
#[command(mut_args = switch)]
pub struct Apply {
    #[command(flatten)]
    selection: Selection,
    /// Succeed also if the mode is left pending, for a reset or a reboot to bring
    #[arg(short = 's', long, env = "MIG_PARTED_SKIP_RESET", value_name = "BOOL")]
    skip_reset: Option<bool>,
    #[command(flatten)]
    changing: Changing,
}

#[derive(Args, Clone, Debug)]
#[command(mut_args = switch)]
pub struct Assert {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    mode: ModeOnly,
    /// Only check that the config is well formed. No GPU is needed
    #[arg(
        short = 'a',
        long,
        env = "MIG_PARTED_VALID_CONFIG",
        value_name = "BOOL"
    )]
    valid_config: Option<bool>,
    /// Check that it fits this recorded board, and show how. No GPU is needed. Several make a mixed node
    #[arg(long, value_delimiter = ',', value_name = "BOARDS")]
    board: Vec<String>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    #[value(alias = "")]
    Yaml,
    Json,
}

#[derive(Args, Clone, Debug)]
pub struct Formatting {
    /// yaml or json
    #[arg(
        short = 'o',
        long,
        env = "MIG_PARTED_OUTPUT_FORMAT",
        value_name = "FORMAT",
        default_value = "yaml",
        ignore_case = true,
        hide_possible_values = true
    )]
    output_format: Format,
}

#[derive(Args, Clone, Debug)]
pub struct Export {
    #[command(flatten)]
    formatting: Formatting,
    /// The config's name [default: current]
    #[arg(
        short = 'l',
        long,
        env = "MIG_PARTED_CONFIG_LABEL",
        value_name = "NAME"
    )]
    config_label: Option<String>,
}

#[derive(Args, Clone, Debug)]
pub struct Generate {
    /// Where to write them [default: standard output]
    #[arg(short = 'f', long, env = "MIG_PARTED_OUTPUT_FILE", value_name = "FILE")]
    output_file: Option<String>,
    #[command(flatten)]
    formatting: Formatting,
    /// For these recorded boards instead. No GPU is needed
    #[arg(long, value_delimiter = ',', value_name = "BOARDS")]
    board: Vec<String>,
}

#[derive(Args, Clone, Debug)]
pub struct CheckpointFile {
    /// The checkpoint, or - for standard output or input
    #[arg(
        short = 'f',
        long,
        env = "MIG_PARTED_CHECKPOINT_FILE",
        value_name = "FILE"
    )]
    checkpoint_file: Option<String>,
}

#[derive(Args, Clone, Debug)]
pub struct Restore {
    #[command(flatten)]
    file: CheckpointFile,
    #[command(flatten)]
    changing: Changing,
}

pub struct Context<'a> {
    /// Takes whether it is to change something. A command that needs no GPU never calls it.
    pub service: &'a dyn Fn(bool) -> Result<Box<dyn Service>, Problem>,
    /// Whether the journal has an open operation, as far as this user can read it.
    pub is_unfinished: &'a dyn Fn() -> bool,
    pub resolver: HoldResolver,
    pub hook_timeout: Duration,
    pub debug: bool,
    pub as_json: bool,
}

impl Parted {
    pub fn run(&self, context: &Context<'_>) -> Done {
        match self {
            Self::Apply(apply) => apply.run(context),
            Self::Restore(restore) => restore.run(context),
            Self::Assert(assert) => Ok(assert.run(context)?),
            Self::Export(export) => Ok(export.run(context)?),
            Self::GenerateConfig(generate) => Ok(generate.run(context)?),
            Self::Checkpoint(file) => Ok(file.write(context)?),
        }
    }
}

impl Context<'_> {
    /// A file that left a GPU out, or had it as it once was or half changed, would be wrong without showing it.
    fn sound_gpus(&self) -> Result<Vec<Gpu>, Problem> {
        // An operation waits for its hooks, so they see no half change, and must not wait for it.
        let (service, is_hook) = (
            (self.service)(false)?,
            std::env::var_os("MIGDECK_OPERATION").is_some(),
        );
        let is_changing = || {
            !is_hook
                && ((self.is_unfinished)()
                    || service.state().is_ok_and(|state| {
                        state
                            .operations
                            .iter()
                            .any(|operation| operation.outcome.is_none())
                    }))
        };
        for _ in 0..16 {
            let (was_changing, gpus) = (is_changing(), super::this_node(service.as_ref())?.gpus);
            if !was_changing && !is_changing() {
                return gpus
                    .iter()
                    .find_map(|gpu| Some(gpu.problem.clone()?.about(&gpu.id)))
                    .map_or(Ok(gpus), Err);
            }
            // Longer than a sample lasts.
            std::thread::sleep(Duration::from_millis(300));
        }
        Err(crate::node::executor::unfinished())
    }
}

impl Selection {
    fn read(&self, command: &str, context: &Context<'_>) -> Result<Config, Problem> {
        let path = required(&self.config_file, "config-file", command, context)?;
        Config::parse(
            &input::name(path),
            &input::read_text(path)?,
            given(&self.selected_config),
        )
    }
}

impl ModeOnly {
    fn scope(&self) -> Scope {
        if self.mode_only == Some(true) {
            Scope::Modes
        } else {
            Scope::Everything
        }
    }
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn required<'a>(
    value: &'a Option<String>,
    flag: &str,
    command: &str,
    context: &Context<'_>,
) -> Result<&'a Path, Problem> {
    given(value).map(Path::new).ok_or_else(|| {
        let mut grammar = Cli::command().bin_name(compat::name());
        grammar.build();
        grammar
            .find_subcommand_mut(command)
            .into_iter()
            .filter(|_| !context.as_json)
            .for_each(|command| output::say(command.render_help()));
        Problem::bad_request(
            format!("Missing required flags '{flag}'"),
            "Give it with -f.",
        )
    })
}
