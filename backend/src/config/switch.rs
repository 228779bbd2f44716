//! Boolean options, which can be turned off as well as on.

use clap::Arg;

/// Makes an option whose value is named `BOOL` into a switch: `--flag` turns it on, and
/// `--flag=false` turns it off although the file has it on. Other options are left as they are.
pub fn switch(arg: Arg) -> Arg {
    let is_bool = arg
        .get_value_names()
        .is_some_and(|names| names[0] == "BOOL");
    if !is_bool {
        return arg;
    }
    arg.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .hide_possible_values(true)
        .value_parser(parse_bool)
}

/// Unlike clap's `BoolishValueParser`, it accepts an empty variable, as mig-parted does.
fn parse_bool(written: &str) -> Result<bool, &'static str> {
    match written.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" | "" => Ok(false),
        _ => Err("write true or false"),
    }
}
