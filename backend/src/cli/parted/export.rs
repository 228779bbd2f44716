//! `export`, `generate-config` and `checkpoint`.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use migdeck_shared::preset::{self, Preset, PresetEntry};
use migdeck_shared::{Code, Problem};

use super::{
    CheckpointFile, Context, Export, Format, Formatting, Generate, assert, given, required,
};
use crate::cli::output::{json, print, say, warn};
use crate::integrations::mig_parted::{self, Checkpoint};

impl Formatting {
    fn text(&self, presets: &[Preset], context: &Context<'_>) -> String {
        if context.as_json || self.output_format == Format::Json {
            mig_parted::to_json(presets)
        } else {
            mig_parted::to_yaml(presets)
        }
    }
}

impl Export {
    pub(super) fn run(&self, context: &Context<'_>) -> Result<(), Problem> {
        let gpus = context.sound_gpus()?;
        for gpu in &gpus {
            for live in gpu.instances.iter().filter(|live| live.compute.is_empty()) {
                warn(format_args!(
                    "{} on {} has no compute instance, which a config can't express. Applying this one removes it.",
                    live.place, gpu.id
                ));
            }
        }
        let entries = preset::merged(
            gpus.iter()
                .map(|gpu| (gpu, PresetEntry::like(gpu, &gpu.shape()).counted())),
        );
        let current = Preset {
            name: given(&self.config_label).unwrap_or("current").into(),
            entries,
            saved: None,
        };
        print(self.formatting.text(&[current], context).as_bytes())
    }
}

impl Generate {
    pub(super) fn run(&self, context: &Context<'_>) -> Result<(), Problem> {
        let gpus = if self.board.is_empty() {
            context.sound_gpus()?
        } else {
            assert::recorded(&self.board, &[])?
        };
        if gpus.iter().all(|gpu| gpu.board.is_none()) {
            let remedy = "It takes a GPU with MIG, and older drivers list none while MIG is off. Turn MIG on, or name the board with --board.";
            return Err(Problem::new(
                Code::NoMig,
                "No GPU here lists any MIG profile.",
                remedy,
            ));
        }
        for gpu in gpus.iter().filter(|gpu| {
            gpu.mig.is_some()
                && gpus
                    .iter()
                    .all(|other| other.pci_id != gpu.pci_id || other.board.is_none())
        }) {
            warn(format_args!(
                "{} lists no profiles while MIG is off, so its own are left out.",
                gpu.id
            ));
        }
        write(
            Path::new(given(&self.output_file).unwrap_or("-")),
            &self.formatting.text(&preset::generated(&gpus), context),
        )
    }
}

impl CheckpointFile {
    pub(super) fn write(&self, context: &Context<'_>) -> Result<(), Problem> {
        let path = required(
            &self.checkpoint_file,
            "checkpoint-file",
            "checkpoint",
            context,
        )?;
        let checkpoint = Checkpoint::of(&context.sound_gpus()?)?;
        write(path, &(crate::json::line(&checkpoint) + "\n"))?;
        match (path == Path::new("-"), context.as_json) {
            (true, _) => {}
            (false, true) => json(&checkpoint),
            (false, false) => say("MIG configuration checkpointed successfully"),
        }
        Ok(())
    }
}

fn write(path: &Path, text: &str) -> Result<(), Problem> {
    if path == Path::new("-") {
        return print(text.as_bytes());
    }
    let remedy = "Check that its directory exists, is writable and has room.";
    replace(path, text).map_err(|cause| {
        Problem::bad_request(
            format!("{} could not be written: {}.", path.display(), cause.kind()),
            remedy,
        )
    })
}

/// An earlier file stays whole until the new one is.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let earlier = path.metadata().ok();
    // These name an open stream, and a file behind one is not this command's to replace.
    let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| path.starts_with(start));
    if is_stream || earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
        return std::fs::File::options()
            .append(true)
            .open(path)?
            .write_all(text.as_bytes());
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let permissions = earlier.map_or(PermissionsExt::from_mode(0o666), |earlier| {
        earlier.permissions()
    });
    let mut file = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(target.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(target)
        .map(drop)
        .map_err(|failure| failure.error)
}
