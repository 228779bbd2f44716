//! The daemon's files in its data directory: the lock that keeps a second daemon out, and the Unix
//! socket.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use migdeck_shared::{Code, Problem};
use tokio::net::UnixListener;
use tokio::task::AbortHandle;

use super::greeting::login_command;
use crate::api::Server;
use crate::client::{daemon_lock_path, socket_path};
use crate::config::Settings;
use crate::tasks::Tasks;

/// A command takes the lock for an instant, to see whether a daemon runs.
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The data directory stays locked until the returned file is closed.
pub fn lock_data_dir(settings: &Settings) -> Result<File, Problem> {
    let path = daemon_lock_path(&settings.data_dir);
    let file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .map_err(Problem::internal)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while file.try_lock().is_err() {
        if Instant::now() >= deadline {
            return Err(Problem::new(
                Code::Locked,
                format!(
                    "Another migdeck daemon is using {}.",
                    settings.data_dir.display()
                ),
                format!(
                    "Use that one (`{}` signs in to it), or choose another --data-dir.",
                    login_command(settings)
                ),
            ));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(file)
}

#[derive(Clone)]
pub struct Socket {
    path: PathBuf,
    mode: u32,
}

impl Socket {
    /// If groups have roles, anyone may connect, and is then judged by their user and group ids.
    pub fn new(data_dir: &Path, has_group_roles: bool) -> Self {
        Self {
            path: socket_path(data_dir),
            mode: if has_group_roles { 0o666 } else { 0o600 },
        }
    }

    /// Binds the socket, and serves it in the background. If its file is removed or replaced, it is
    /// bound again.
    pub fn serve(&self, server: Server, tasks: &Tasks) -> Result<AbortHandle, Problem> {
        let mut first = Some(self.bind()?);
        let socket = self.clone();
        Ok(tasks.spawn("socket", move || {
            socket.clone().keep_serving(server.clone(), first.take())
        }))
    }

    pub fn remove(&self) {
        // It may not be there, and any other error shows when it is bound.
        let _ = fs::remove_file(&self.path);
    }

    async fn keep_serving(
        self,
        server: Server,
        mut bound: Option<UnixListener>,
    ) -> Result<(), Problem> {
        loop {
            let listener = match bound.take() {
                Some(listener) => listener,
                None => self.bind()?,
            };
            tokio::select! {
                () = server.listen_locally(listener) => {}
                () = self.until_replaced() => {}
            }
            tracing::warn!(path = %self.path.display(), "The socket was removed, and is being created again");
        }
    }

    async fn until_replaced(&self) {
        let inode = || fs::metadata(&self.path).map(|file| file.ino()).ok();
        let bound = inode();
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if bound.is_none() || inode() != bound {
                return;
            }
        }
    }

    fn bind(&self) -> Result<UnixListener, Problem> {
        let failed = |cause| {
            Problem::bad_request(
                format!("The socket {} can't be made: {cause}.", self.path.display()),
                "Choose a --data-dir with a short path on a local disk.",
            )
        };
        self.remove();
        let listener = UnixListener::bind(&self.path).map_err(failed)?;
        fs::set_permissions(&self.path, fs::Permissions::from_mode(self.mode)).map_err(failed)?;
        Ok(listener)
    }
}
