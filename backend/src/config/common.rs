//! The options that every command shares. Each comes from a flag, else a `MIGDECK_` variable, else migdeck.toml.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, Args};
use migdeck_shared::{Problem, text};
use serde::Deserialize;

use super::DaemonOptions;
use crate::input::{self, suggestion};
use crate::node::driver::Manage;
use crate::node::driver::nvml::DEFAULT_LIBRARY;

const DEFAULT_FILE: &str = "/etc/migdeck/migdeck.toml";
pub const DEFAULT_DATA_DIR: &str = "/var/lib/migdeck";
const HOOK_TIMEOUT: Duration = Duration::from_secs(120);
pub const DEFAULT_PORT: u16 = 7887;

/// An option that is true when it is given bare, and that `=false` turns off again if the file has it on.
pub fn switch(arg: Arg) -> Arg {
    if arg.get_value_names().is_none_or(|names| names[0] != "BOOL") {
        return arg;
    }
    arg.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .hide_possible_values(true)
        .value_parser(|written: &str| match written.to_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "f" | "no" | "n" | "off" | "0" | "" => Ok(false),
            _ => Err("write true or false"),
        })
}

#[derive(Args, Clone, Debug, Default, Deserialize)]
#[command(next_help_heading = "Options of every command", mut_args = switch)]
#[serde(rename_all = "kebab-case")]
pub struct Options {
    /// The file with these options as keys [default: /etc/migdeck/migdeck.toml]
    #[arg(long, global = true, env = "MIGDECK_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// Where the store and the daemon's socket are [default: /var/lib/migdeck]
    #[arg(long, global = true, env = "MIGDECK_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// The address of the page and the API [default: 127.0.0.1:7887]
    #[arg(long, global = true, env = "MIGDECK_LISTEN", value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// A proxy in front provides TLS: allow any address, and believe its X-Forwarded headers
    #[arg(long, global = true, env = "MIGDECK_BEHIND_PROXY", value_name = "BOOL")]
    pub behind_proxy: Option<bool>,
    /// Use a driver that has no changing calls
    #[arg(long, global = true, env = "MIGDECK_READ_ONLY", value_name = "BOOL")]
    pub read_only: Option<bool>,
    /// The GPUs that migdeck may change: all, none, or indices or UUIDs. The others are read-only [default: all]
    #[arg(long, global = true, env = "MIGDECK_MANAGE", value_name = "GPUS")]
    pub manage: Option<Manage>,
    /// The GPUs that requests may reshape, beside those that an admin has marked: all, or indices
    #[arg(long, global = true, env = "MIGDECK_ON_DEMAND", value_name = "GPUS")]
    pub on_demand: Option<OnDemand>,
    /// The prefix of /proc and /run, for a container that mounts the host's [default: /]
    #[arg(long, global = true, env = "MIGDECK_HOST_ROOT", value_name = "DIR")]
    pub host_root: Option<PathBuf>,
    /// NVIDIA's management library [default: libnvidia-ml.so.1, by the loader's search]
    #[arg(long, global = true, env = "MIGDECK_NVML_LIB", value_name = "FILE")]
    pub nvml_lib: Option<PathBuf>,
    /// Believe the driver's process list even outside the host's PID namespace
    #[arg(
        long,
        global = true,
        env = "MIGDECK_TRUST_PROCESS_LIST",
        value_name = "BOOL"
    )]
    pub trust_process_list: Option<bool>,
    /// This node's slurm.conf, if it is not in a usual place
    #[arg(long, global = true, env = "MIGDECK_SLURM_CONF", value_name = "FILE")]
    pub slurm_conf: Option<PathBuf>,
    /// A mig-parted hooks file to run around every operation, from whichever channel
    #[arg(long, global = true, env = "MIGDECK_HOOKS", value_name = "FILE")]
    pub hooks: Option<PathBuf>,
    /// How long one hook may take [default: 120]
    #[arg(
        long,
        global = true,
        env = "MIGDECK_HOOK_TIMEOUT",
        value_name = "SECONDS"
    )]
    pub hook_timeout: Option<NonZeroU32>,
    /// Refresh the container toolkit's CDI specs after a change [default: true]
    #[arg(long, global = true, env = "MIGDECK_CDI_REFRESH", value_name = "BOOL")]
    pub cdi_refresh: Option<bool>,
    /// How much to log. A command then logs to standard error. RUST_LOG overrides it [default: info]
    #[arg(
        long,
        global = true,
        env = "MIGDECK_LOG_LEVEL",
        value_name = "LEVEL",
        ignore_case = true
    )]
    pub log_level: Option<LogLevel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    #[serde(alias = "ERROR")]
    Error,
    #[value(alias = "warning")]
    #[serde(alias = "warning", alias = "WARN", alias = "WARNING")]
    Warn,
    #[serde(alias = "INFO")]
    Info,
    #[serde(alias = "DEBUG")]
    Debug,
    #[serde(alias = "TRACE")]
    Trace,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The migdeck.toml that was read.
    pub config_file: Option<PathBuf>,
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub behind_proxy: bool,
    /// Also with `--manage none`.
    pub read_only: bool,
    pub manage: Manage,
    pub on_demand: OnDemand,
    pub host_root: PathBuf,
    pub nvml_lib: OsString,
    pub trust_process_list: bool,
    pub hooks: Option<PathBuf>,
    pub hook_timeout: Duration,
    pub cdi_refresh: bool,
    pub log_level: Option<LogLevel>,
    pub slurm_conf: Option<PathBuf>,
}

/// In the file it may also be a number or an array.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct OnDemand {
    is_all: bool,
    indices: Vec<u32>,
}

impl OnDemand {
    pub fn has(&self, index: u32) -> bool {
        self.is_all || self.indices.contains(&index)
    }
}

impl std::str::FromStr for OnDemand {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let words = written
            .split(|letter: char| "[], \"".contains(letter))
            .filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"));
        let (all, indices): (Vec<&str>, Vec<&str>) =
            words.partition(|word| word.eq_ignore_ascii_case("all"));
        let indices = indices
            .iter()
            .map(|index| index.parse())
            .collect::<Result<_, _>>()
            .map_err(|_| "write all, or GPU indices such as 0,2")?;
        Ok(Self {
            is_all: !all.is_empty(),
            indices,
        })
    }
}

impl TryFrom<toml::Value> for OnDemand {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.to_string().parse()
    }
}

impl Options {
    /// The settings, with migdeck.toml filling what flags and variables leave open, and the file's options for a daemon.
    pub fn with_file(self) -> Result<(Settings, DaemonOptions), Problem> {
        let path = self
            .config
            .clone()
            .or_else(|| Some(PathBuf::from(DEFAULT_FILE)).filter(|default| default.exists()));
        let (common, daemon) = path
            .as_deref()
            .map(read_file)
            .transpose()?
            .unwrap_or_default();
        Ok((
            Settings {
                config_file: path,
                ..self.over(common)?
            },
            daemon,
        ))
    }

    pub fn over(self, file: Self) -> Result<Settings, Problem> {
        let manage = self.manage.or(file.manage).unwrap_or_default();
        Ok(Settings {
            config_file: None,
            data_dir: self
                .data_dir
                .or(file.data_dir)
                .unwrap_or_else(|| DEFAULT_DATA_DIR.into()),
            listen: self
                .listen
                .or(file.listen)
                .map_or(Ok((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()), |text| {
                    address(&text)
                })?,
            behind_proxy: self.behind_proxy.or(file.behind_proxy).unwrap_or(false),
            read_only: self.read_only.or(file.read_only).unwrap_or(false) || manage.is_none(),
            manage,
            on_demand: self.on_demand.or(file.on_demand).unwrap_or_default(),
            host_root: self
                .host_root
                .or(file.host_root)
                .unwrap_or_else(|| "/".into()),
            nvml_lib: self
                .nvml_lib
                .or(file.nvml_lib)
                .map_or_else(|| DEFAULT_LIBRARY.into(), Into::into),
            slurm_conf: self.slurm_conf.or(file.slurm_conf),
            hooks: self.hooks.or(file.hooks),
            hook_timeout: self
                .hook_timeout
                .or(file.hook_timeout)
                .map_or(HOOK_TIMEOUT, |seconds| {
                    Duration::from_secs(seconds.get().into())
                }),
            cdi_refresh: self.cdi_refresh.or(file.cdi_refresh).unwrap_or(true),
            log_level: self.log_level.or(file.log_level),
            trust_process_list: self
                .trust_process_list
                .or(file.trust_process_list)
                .unwrap_or(false),
        })
    }
}

fn read_file(path: &Path) -> Result<(Options, DaemonOptions), Problem> {
    const FORM: &str =
        "Its keys are the long options, as in data-dir = \"/var/lib/migdeck\" or read-only = true.";
    let text = input::read_text(path)?;
    let wrong = |at: usize, what: &str, hint: &str| {
        let line = text[..at].matches('\n').count() + 1;
        Problem::bad_request(
            format!(
                "{}, line {line}: {}.",
                path.display(),
                text::plain(what.trim_end())
            ),
            format!("{hint}{FORM}"),
        )
    };
    let both = |table: toml::Table| {
        Ok::<_, toml::de::Error>((table.clone().try_into()?, table.try_into()?))
    };
    let grammar = DaemonOptions::augment_args(Options::augment_args(clap::Command::default()));
    let known = || {
        grammar
            .get_arguments()
            .filter_map(Arg::get_long)
            .filter(|name| *name != "config")
    };

    let written: std::collections::BTreeMap<toml::Spanned<String>, toml::Value> =
        toml::from_str(&text).map_err(|error| {
            wrong(
                error.span().map_or(0, |span| span.start),
                error.message(),
                "",
            )
        })?;
    let mut table = toml::Table::new();
    for (key, value) in written {
        let (at, name) = (key.span().start, key.get_ref().replace('_', "-"));
        if known().all(|known| known != name) {
            return Err(wrong(
                at,
                &format!("{key} is not a known key"),
                &suggestion(&name, known()),
            ));
        }
        both([(name.clone(), value.clone())].into_iter().collect())
            .map_err(|error| wrong(at, &format!("{key}: {}", error.message()), ""))?;
        if table.insert(name, value).is_some() {
            return Err(wrong(at, &format!("{key} is given twice"), ""));
        }
    }
    both(table).map_err(Problem::internal)
}

/// A bare port means loopback.
fn address(text: &str) -> Result<SocketAddr, Problem> {
    let text = text.trim();
    let bare_port = text
        .parse::<u16>()
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let found = bare_port
        .ok()
        .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| {
        Problem::bad_request(
            format!("\"{text}\" is not an address to listen on."),
            "Write it like 127.0.0.1:7887.",
        )
    })
}
