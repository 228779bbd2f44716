//! The process log. A daemon's is its standard error. A command's is the system's log, so that the hashes of the audit
//! entries that it writes are kept outside the store too.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// The facility authpriv, and the level info.
const PRIORITY: u8 = 10 * 8 + 6;

pub fn to_standard_error() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

pub fn to_syslog(host_root: &Path) {
    let socket = host_root.join("dev/log");
    let format = tracing_subscriber::fmt()
        .with_target(false)
        .with_level(false)
        .without_time();
    format
        .with_writer(move || Syslog(socket.clone()))
        .log_internal_errors(false)
        .init();
}

struct Syslog(PathBuf);

impl io::Write for Syslog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (socket, head) = (
            UnixDatagram::unbound()?,
            format!("<{PRIORITY}>migdeck[{}]: ", std::process::id()),
        );
        socket.set_write_timeout(Some(std::time::Duration::from_secs(1)))?;
        socket
            .send_to(&[head.as_bytes(), line].concat(), &self.0)
            .map(|_| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
