//! `migdeck hub`: one page for many nodes. A hub has no driver.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use migdeck_shared::Problem;
use tempfile::NamedTempFile;

use super::daemon::Daemon;
use crate::config::purpose::Purpose;
use crate::config::{self, HubOptions, Options};
use crate::fleet::{Fleet, HubState, read_list};
use crate::host::Host;
use crate::kube::Cluster;
use crate::kube::hub::{Hub, HubSettings};
use crate::node::driver::Manage;
use crate::{api, random, wiring};

const KEY_BYTES: usize = 32;

pub fn run(options: Options, flags: HubOptions, as_json: bool) -> Result<(), Problem> {
    let (settings, file) = options.with_file()?;
    if settings.read_only || settings.manage != Manage::All {
        return Err(Problem::bad_request(
            "A hub has no driver to make read-only.",
            "Give --read-only or --manage to its agents or daemons.",
        ));
    }
    let daemon_settings = flags.daemon.over(file, settings.behind_proxy)?;
    let daemon = Daemon::new(settings, daemon_settings, Purpose::Hub, as_json)?;
    let Daemon {
        store,
        tasks,
        clock,
        ..
    } = &daemon;
    let fleet = Fleet::new(store.clone(), tasks.clone(), clock.clone());
    let live = HubState::start(
        Host::hostname(),
        api::BUILD,
        store.clone(),
        clock.clone(),
        tasks,
    );
    let services = Arc::new(wiring::common_services(live, store, clock));

    if let Some(file) = &flags.nodes {
        config::warn_if_open(file);
        let nodes = read_list(file)?;
        return daemon.serve_hub(&services, &fleet, || {
            fleet.load_rollouts()?;
            fleet.set_members(nodes);
            Ok(())
        });
    }
    let cluster = Cluster::connect(tasks.clone())?;
    let name = flags.hub_name.unwrap_or_else(Host::hostname);
    daemon.serve_hub(&services, &fleet, || {
        fleet.load_rollouts()?;
        let key = read_or_create_key(&daemon.settings.data_dir)?;
        Hub::start(
            cluster,
            HubSettings { name, key },
            fleet.clone(),
            clock.clone(),
        );
        Ok(())
    })
}

/// The secret from which the hub derives its tokens for agents. It is kept out of the store, and so
/// out of backups. If it is lost, a new one works just as well.
fn read_or_create_key(data_dir: &Path) -> Result<String, Problem> {
    let path = data_dir.join("hub.key");
    if let Ok(key) = std::fs::read_to_string(&path)
        && key.len() == 2 * KEY_BYTES
    {
        return Ok(key);
    }
    let key = random::hex::<KEY_BYTES>()?;
    write_atomically(data_dir, &path, &key)
        .map_err(|cause| Problem::internal(&cause).caused_by(cause))?;
    Ok(key)
}

/// Only the file's owner can read it.
fn write_atomically(directory: &Path, path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
