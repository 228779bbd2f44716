//! `migdeck hub` in a Kubernetes cluster, where the nodes come from the API server.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use migdeck_shared::Problem;
use tempfile::NamedTempFile;

use super::daemon::Daemon;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::kube::Cluster;
use crate::kube::hub::{Hub, HubSettings};
use crate::random;
use crate::service::Services;

const KEY_BYTES: usize = 32;

pub fn serve(
    daemon: &Daemon,
    services: &Arc<Services>,
    fleet: &Arc<Fleet>,
    name: Option<String>,
) -> Result<(), Problem> {
    let cluster = Cluster::connect(daemon.tasks.clone())?;
    let name = name.unwrap_or_else(Host::hostname);
    daemon.serve_hub(services, fleet, || {
        fleet.load_rollouts()?;
        let key = read_or_create_key(&daemon.settings.data_dir)?;
        Hub::start(
            cluster,
            HubSettings { name, key },
            fleet.clone(),
            daemon.clock.clone(),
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
