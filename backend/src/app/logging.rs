//! The process log. A daemon writes it to standard error. A command writes it to the system's log,
//! so that the hashes of the audit entries that it makes are kept outside the store too.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::config::{LogLevel, Settings};

/// The facility authpriv with the level info.
const SYSLOG_PRIORITY: u8 = 10 * 8 + 6;
const SYSLOG_TIMEOUT: Duration = Duration::from_secs(1);

/// `audit verify --against` needs the line of every audit entry, whatever the level.
const AUDIT_ENTRIES: &str = "migdeck::store=info";

pub fn for_daemon(settings: &Settings) {
    let filter = chosen_filter(settings).unwrap_or_else(|| filter_for(LogLevel::Info));
    tracing_subscriber::registry()
        .with(standard_error().with_filter(filter))
        .init();
}

/// A command also logs to standard error if `--log-level` or `RUST_LOG` asks for it.
pub fn for_command(settings: &Settings) {
    let socket = settings.host_root.join("dev/log");
    let syslog = fmt::layer()
        .with_writer(move || Syslog(socket.clone()))
        .with_target(false)
        .with_level(false)
        .without_time()
        .log_internal_errors(false)
        .with_filter(filter_for(LogLevel::Warn));
    let terminal = chosen_filter(settings).map(|filter| standard_error().with_filter(filter));
    tracing_subscriber::registry()
        .with(syslog)
        .with(terminal)
        .init();
}

fn standard_error<S>() -> impl tracing_subscriber::Layer<S>
where
    S: tracing::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>,
{
    fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
}

/// `RUST_LOG` comes before `--log-level`, so that it works whatever migdeck.toml says.
fn chosen_filter(settings: &Settings) -> Option<EnvFilter> {
    match std::env::var(EnvFilter::DEFAULT_ENV) {
        Ok(directives) if !directives.trim().is_empty() => {
            Some(EnvFilter::new(format!("warn,{AUDIT_ENTRIES},{directives}")))
        }
        _ => settings.log_level.map(filter_for),
    }
}

/// The level is migdeck's own. Libraries never log more than warnings.
fn filter_for(level: LogLevel) -> EnvFilter {
    EnvFilter::new(match level {
        LogLevel::Error => format!("error,{AUDIT_ENTRIES}"),
        LogLevel::Warn => format!("warn,{AUDIT_ENTRIES}"),
        LogLevel::Info => "warn,migdeck=info".into(),
        LogLevel::Debug => "warn,migdeck=debug".into(),
        LogLevel::Trace => "warn,migdeck=trace".into(),
    })
}

/// Sends each line as one datagram to the socket at this path.
struct Syslog(PathBuf);

impl io::Write for Syslog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let header = format!("<{SYSLOG_PRIORITY}>migdeck[{}]: ", std::process::id());
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SYSLOG_TIMEOUT))?;
        socket.send_to(&[header.as_bytes(), line].concat(), &self.0)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
