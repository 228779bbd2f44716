//! `migdeck new-store`: start with an empty store after the old one was lost or damaged.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;

use migdeck_shared::{Code, Problem};
use serde_json::json;

use crate::auth::accounts;
use crate::client::daemon_lock_path;
use crate::clock::now_ms;
use crate::output::{json, say};
use crate::store::Store;

pub fn run(store: &Store, as_json: bool) -> Result<(), Problem> {
    store.must_exist()?;
    let _daemon_lock = lock_out_daemons(store)?;
    let moved_to = store.start_over(accounts::this_user(), now_ms())?;
    if as_json {
        json(&json!({
            "store": store.path().to_string_lossy(),
            "moved_to": moved_to.as_ref().map(|path| path.to_string_lossy()),
        }));
        return Ok(());
    }
    say(format_args!(
        "Started an empty store, {}.",
        store.path().display()
    ));
    if let Some(path) = moved_to {
        say(format_args!(
            "What was left of the old one is in {}.",
            path.display()
        ));
    }
    say(
        "It has no pins, leases, cordons, presets, users or tokens. Before you change a layout, pin the instances that must be kept.",
    );
    Ok(())
}

/// Fails if a daemon is running. None can start until the result is dropped.
fn lock_out_daemons(store: &Store) -> Result<File, Problem> {
    let path = daemon_lock_path(store.directory());
    let cannot_lock = |cause: std::io::Error| {
        Problem::new(
            Code::Store,
            format!("{} could not be locked: {cause}.", path.display()),
            "Run migdeck as the user who owns the data directory (usually root).",
        )
        .caused_by(cause)
    };
    let file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(&path)
        .map_err(cannot_lock)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(cannot_lock(cause)),
        Err(TryLockError::WouldBlock) => Err(Problem::new(
            Code::Locked,
            format!("A migdeck daemon is using {}.", store.path().display()),
            "Stop the daemon, run `migdeck new-store` again, and then start the daemon.",
        )),
    }
}
