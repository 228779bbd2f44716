//! `migdeck audit verify` and `migdeck backup`. Both work on the store itself, whether or not a daemon runs.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use migdeck_shared::{Code, Problem, text};
use serde_json::json;

use super::output::{json, say};
use super::{Done, Failed};
use crate::input;
use crate::store::{ChainBreak, ChainLink, Store};

pub fn verify(store: &Store, against: Option<&Path>, as_json: bool) -> Done {
    store.must_exist()?;
    store.check()?;
    let (compared, departure) = against
        .map(|log| compare(store, log))
        .transpose()?
        .unwrap_or_default();
    let chain = store.verify()?;
    let first = chain
        .as_ref()
        .err()
        .copied()
        .into_iter()
        .chain(departure)
        .min_by_key(|broken| broken.entry());
    let last = chain.ok().flatten();
    if as_json {
        json(
            &json!({ "sound": first.is_none(), "broken": first, "last": last, "compared": compared }),
        );
    }
    let message = match first {
        None if as_json => return Ok(()),
        None => {
            let found = last.map_or(
                "The audit log is empty.".into(),
                |ChainLink { entry, hash }| {
                    format!("The chain is sound from entry 1 to {entry}, whose hash is {hash}.")
                },
            );
            say(found);
            say(match against {
                Some(_) => format!(
                    "It agrees with {} in the log.",
                    text::count(compared, "line")
                ),
                None => {
                    "To rule out a chain that was forged anew, add --against with the process log."
                        .into()
                }
            });
            return Ok(());
        }
        Some(ChainBreak::Altered(id)) => format!("Entry {id} has been altered."),
        Some(ChainBreak::Missing(id)) => format!("Entry {id} is missing."),
    };
    let remedy = "Keep a copy of the store, and compare it with a backup and with the process log, which has each entry's summary and hash.";
    Err(Failed {
        problem: Problem::new(Code::Store, message, remedy),
        json_is_written: as_json,
    })
}

/// How many lines of the log had a link, and the first entry in which the store departs from them.
fn compare(store: &Store, log: &Path) -> Result<(usize, Option<ChainBreak>), Problem> {
    let unreadable = |cause: io::Error| {
        Problem::bad_request(
            format!("{} can't be read: {cause}.", input::name(log)),
            "Check the path and its permissions.",
        )
    };
    let source: Box<dyn Read> = if log == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(log).map_err(unreadable)?)
    };
    let (mut count, mut first) = (0, None::<ChainBreak>);
    for line in BufReader::new(source).split(b'\n') {
        if let Some(link) =
            ChainLink::in_log_line(&String::from_utf8_lossy(&line.map_err(unreadable)?))
        {
            count += 1;
            first = first
                .into_iter()
                .chain(store.compare(&link)?)
                .min_by_key(|broken| broken.entry());
        }
    }
    let remedy = "Give migdeck's log as plain text, as in `journalctl -t migdeck | migdeck audit verify --against -`.";
    if count == 0 {
        Err(Problem::bad_request(
            format!(
                "{} has no line with an audit entry's hash.",
                input::name(log)
            ),
            remedy,
        ))
    } else {
        Ok((count, first))
    }
}

pub fn back_up(store: &Store, to: &Path, as_json: bool) -> Result<(), Problem> {
    store.must_exist()?;
    store.back_up(to)?;
    if as_json {
        json(&json!({ "backup": to.to_string_lossy() }));
    } else {
        say(format_args!(
            "Wrote {}. To restore it, stop migdeck and put it in an empty data directory as migdeck.db.",
            to.display()
        ));
    }
    Ok(())
}
