//! What differs when migdeck is called as nvidia-mig-parted, through a symlink.

use std::ffi::OsString;
use std::path::Path;

use clap::CommandFactory;
use migdeck_shared::Problem;
use migdeck_shared::text::plain;

use crate::cli::{Cli, output};
use crate::clock;
use crate::json;

const NAME: &str = "nvidia-mig-parted";

pub fn is_worn() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|called| Path::new(&called).file_name() == Some(NAME.as_ref()))
}

pub fn name() -> &'static str {
    if is_worn() { NAME } else { "migdeck" }
}

/// Its parser also takes a long flag with one dash, and `-v` for the version.
pub fn translate(arguments: Vec<OsString>) -> Vec<OsString> {
    let grammar = Cli::command();
    let is_long = |name: &str| {
        let mut flags = grammar
            .get_subcommands()
            .chain([&grammar])
            .flat_map(|command| command.get_arguments());
        ["help", "version"].contains(&name) || flags.any(|flag| flag.get_long() == Some(name))
    };
    let translated =
        |argument: OsString| match argument.to_str().and_then(|word| word.strip_prefix('-')) {
            Some("v") => "--version".into(),
            Some(word) if word.split('=').next().is_some_and(is_long) => format!("--{word}").into(),
            _ => argument,
        };
    arguments.into_iter().map(translated).collect()
}

/// One line, as logrus writes it.
pub fn fatal(problem: &Problem) {
    let (time, [message, remedy]) = (
        clock::utc(clock::now_ms()),
        [&problem.message, &problem.remedy].map(|text| json::line(&plain(text))),
    );
    output::remark(format_args!(
        "time=\"{time:.19}Z\" level=fatal msg={message} remedy={remedy}"
    ));
}
