//! `migdeck agent` and `migdeck hub`.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::Problem;
use tokio::runtime::Handle;

use super::daemon::{self, Kind};
use super::{Plugs, engine_with};
use crate::api::Api;
use crate::auth::TlsSource;
use crate::cli::{self};
use crate::config::{AgentOptions, HubOptions};
use crate::config::{Options, Settings};
use crate::fleet::{Fleet, read_list};
use crate::host::Host;
use crate::kube::agent::{Agent, AgentSettings, Kubelet};
use crate::kube::hub::Hub;
use crate::kube::{self, Cluster};
use crate::node::driver::nvml::Nvml;
use crate::node::driver::{ChangingSession, Driver, DriverError, DriverResult, Manage, Session};
use crate::store::Store;

pub fn agent(options: Options, flags: AgentOptions, as_json: bool) -> Result<(), Problem> {
    if flags.print_crd {
        cli::output::json(&kube::definition());
        return Ok(());
    }
    let (settings, file) = options.with_file()?;
    let mut serving = flags.daemon.over(file, settings.behind_proxy)?;
    serving.tls.get_or_insert(TlsSource::SelfSigned);
    let advertised = flags
        .advertise
        .or(Some(settings.listen.ip()))
        .filter(|address| !address.is_unspecified());
    let advertised = advertised.ok_or_else(|| {
        Problem::bad_request(
            "Hubs can't tell where this agent is.",
            "Give its address with --advertise.",
        )
    })?;
    let node = flags.node_name.unwrap_or_else(Host::name);
    let own = AgentSettings {
        node: node.clone(),
        config_map: flags.config_map,
        plugin_pods: flags.plugin_pods,
        stage_limit: Duration::from_secs(flags.stage_timeout.get().into()),
    };
    let agent = Agent::new(
        Cluster::connect(runtime()?)?,
        own,
        &Host::new(&settings.host_root),
    );
    let plugs = Plugs {
        source: Some(Box::new(agent.kubelet.clone())),
        guard: Some(Box::new(agent.clone())),
    };
    let engine = engine_with(
        &settings,
        Box::new(Nvml::new(settings.nvml_lib.clone())),
        node,
        Arc::new(Store::new(&settings.data_dir)),
        plugs,
    );
    let begin = move |api: &Api, address: SocketAddr| {
        let (site, url) = (
            api.site.clone(),
            format!("https://{}", SocketAddr::new(advertised, address.port())),
        );
        agent.begin(api.engine.clone(), api.auth.clone(), url, move || {
            site.tls
                .as_ref()
                .map(|tls| tls.fingerprint())
                .unwrap_or_default()
        });
        Ok(())
    };
    daemon::run(
        &settings,
        serving,
        engine,
        Kind::Real,
        daemon::Additions {
            fleet: None,
            begin: Some(Box::new(begin)),
        },
        as_json,
    )
}

/// For a command that changes a GPU in its own process beside an agent, and so must know of the pods itself.
pub(super) fn kubelet_if_running(settings: &Settings) -> Result<Plugs, Problem> {
    let host = Host::new(&settings.host_root);
    if !Kubelet::is_running(&host) {
        return Ok(Plugs::default());
    }
    Ok(Plugs {
        source: Some(Box::new(Arc::new(Kubelet::new(runtime()?, &host, None)))),
        guard: None,
    })
}

pub fn hub(options: Options, flags: HubOptions, as_json: bool) -> Result<(), Problem> {
    let (settings, file) = options.with_file()?;
    if settings.read_only || settings.manage != Manage::All {
        return Err(Problem::bad_request(
            "A hub has no driver to make read-only.",
            "Give --read-only or --manage to its agents or daemons.",
        ));
    }
    let (serving, store, runtime) = (
        flags.daemon.over(file, settings.behind_proxy)?,
        Arc::new(Store::new(&settings.data_dir)),
        runtime()?,
    );
    let listed = flags
        .nodes
        .as_deref()
        .inspect(|file| crate::config::warn_if_open(file))
        .map(read_list)
        .transpose()?;
    let cluster = listed
        .is_none()
        .then(|| Cluster::connect(runtime.clone()))
        .transpose()?;
    let (fleet, name) = (
        Fleet::new(store.clone(), runtime),
        flags.hub_name.unwrap_or_else(Host::name),
    );
    let (own, key_file) = (fleet.clone(), settings.data_dir.join("hub.key"));
    let begin = move |_: &Api, _: SocketAddr| {
        own.load_rollouts()?;
        match cluster {
            Some(cluster) => Hub::begin(cluster, name, key(&key_file)?, own),
            None => own.list(listed.unwrap_or_default()),
        }
        Ok(())
    };
    let engine = super::engine(&settings, Box::new(NoGpus), Host::name(), store);
    daemon::run(
        &settings,
        serving,
        engine,
        Kind::Hub,
        daemon::Additions {
            fleet: Some(fleet),
            begin: Some(Box::new(begin)),
        },
        as_json,
    )
}

/// For watches and for talking to other machines. It lasts as long as the process.
fn runtime() -> Result<Handle, Problem> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .max_blocking_threads(8)
        .enable_all()
        .build()
        .map_err(Problem::internal)?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}

/// It is kept out of the store, and so out of backups. A new one does as well.
fn key(file: &Path) -> Result<String, Problem> {
    if let Some(key) = std::fs::read_to_string(file)
        .ok()
        .filter(|key| key.len() == 64)
    {
        return Ok(key);
    }
    let (key, mut new) = (
        crate::random::hex::<32>()?,
        tempfile::NamedTempFile::new_in(file.with_file_name("")).map_err(Problem::internal)?,
    );
    new.write_all(key.as_bytes()).map_err(Problem::internal)?;
    new.persist(file).map(|_| key).map_err(Problem::internal)
}

struct NoGpus;

impl Driver for NoGpus {
    fn open(&self) -> DriverResult<Box<dyn Session>> {
        Err(DriverError::Hub)
    }

    fn open_changing(&self, _: &std::fs::File) -> DriverResult<Box<dyn ChangingSession>> {
        Err(DriverError::Hub)
    }
}
