//! Shell completions and the man page, both made from the grammar.

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use migdeck_shared::Problem;

use super::Cli;
use super::output::print;

/// `name` is what the program was called as.
pub fn completion(shell: clap_complete::Shell, name: &str) -> Result<(), Problem> {
    // With a dash in the name, clap's script for bash completes no subcommand's flags.
    let (mut script, stand_in) = (Vec::new(), name.replace('-', ""));
    clap_complete::generate(shell, &mut Cli::command(), &stand_in, &mut script);
    print(
        String::from_utf8_lossy(&script)
            .replace(&stand_in, name)
            .as_bytes(),
    )
}

/// One page for all the commands.
pub fn man() -> Result<(), Problem> {
    let (root, mut page) = (Cli::command().disable_help_subcommand(true), Vec::new());
    let man = Man::new(root.clone());
    let rendered = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ]
    .iter()
    .try_for_each(|render| render(&man, &mut page));
    page.extend(b".SH COMMANDS\n");
    rendered
        .and_then(|()| commands(&root, "migdeck", &mut page))
        .map_err(Problem::internal)?;
    page.extend(b".SH EXIT STATUS\n0 on success, and 1 on any failure.\n.SH FILES\n/etc/migdeck/migdeck.toml has the options as keys. /var/lib/migdeck has the store and the socket.\n");
    print(&page)
}

fn commands(parent: &Command, path: &str, page: &mut Vec<u8>) -> std::io::Result<()> {
    for command in parent.get_subcommands() {
        let arguments = command
            .get_positionals()
            .map(|argument| format!(" {}", argument.get_id().as_str().to_uppercase()));
        let path = format!(
            "{path} {}{}",
            command.get_name(),
            arguments.collect::<String>()
        );
        let mut options = Vec::new();
        Man::new(command.clone().disable_help_flag(true)).render_options_section(&mut options)?;
        // Its own headings would end this section.
        let options = String::from_utf8_lossy(&options).into_owned();
        let options: String = options
            .split_inclusive('\n')
            .filter(|line| {
                ![".SH", ".ie", ".el"]
                    .iter()
                    .any(|request| line.starts_with(request))
            })
            .collect();
        page.extend(
            format!(
                ".SS \"{path}\"\n{}.\n{options}",
                command.get_about().unwrap_or_default()
            )
            .bytes(),
        );
        commands(command, &path, page)?;
    }
    Ok(())
}
