//! `migdeck site`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use migdeck_shared::api::SiteRequest;
use migdeck_shared::{Problem, text};

use super::context::{Access, Context};
use super::schedule::warn_without_daemon;
use crate::{output, user_files};

#[derive(Subcommand, Clone, Debug)]
pub enum SiteCommand {
    /// Print the quotas, limits, presets, schedules, on-demand GPUs and sharing as TOML
    Export,
    /// Make the settings match a site file. Sections that it leaves out stay as they are
    Apply {
        /// The site file, or - for standard input
        #[arg(short, long, value_name = "FILE")]
        file: PathBuf,
        /// Check the file and list the changes, without making them
        #[arg(long)]
        dry_run: bool,
    },
}

impl SiteCommand {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        match self {
            Self::Export => export(context),
            Self::Apply { file, dry_run } => apply(file, *dry_run, context),
        }
    }
}

fn export(context: &Context) -> Result<(), Problem> {
    let exported = context.service(Access::Read)?.export_site()?;
    if context.as_json {
        output::json(&exported);
        return Ok(());
    }
    output::print(exported.text.as_bytes())
}

fn apply(path: &Path, dry_run: bool, context: &Context) -> Result<(), Problem> {
    let request = SiteRequest {
        file: user_files::name(path),
        text: user_files::read_text(path)?,
        dry_run,
    };
    let service = context.service(if dry_run { Access::Read } else { Access::Write })?;
    let changed = service.apply_site(&request)?;
    let count = text::count(changed.changes.len(), "change");
    let mut lines: Vec<String> = changed
        .changes
        .iter()
        .map(|line| text::escape_unsafe(line))
        .collect();
    lines.push(if changed.changes.is_empty() {
        "Nothing to change.".to_owned()
    } else if dry_run {
        format!("Dry run: {count} would be made.")
    } else {
        format!("Made {count}.")
    });
    context.print_result(&changed, lines.join("\n"));
    output::warn_each(&changed.warnings);
    if !changed.scheduled_gpus.is_empty() {
        warn_without_daemon(&*service);
    }
    Ok(())
}
