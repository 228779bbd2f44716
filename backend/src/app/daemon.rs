//! The daemon: its start, its two listeners, and an orderly end.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{Actor, Channel};
use migdeck_shared::{Code, Problem};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::background;
use crate::api::{Api, MAX_CONNECTIONS, Origins, Server, Tls};
use crate::auth::{Auth, Oidc};
use crate::cli::output::{self, say};
use crate::client::socket_path;
use crate::config::{DEFAULT_DATA_DIR, DaemonSettings, Settings};
use crate::host::Host;
use crate::integrations::mig_parted::HooksFile;
use crate::random;
use crate::service::Engine;
use crate::store::Store;

/// How long open requests get once the last operation has ended.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Real,
    Demo,
    Hub,
}

/// Called with the address once the daemon is ready.
type Begin = Box<dyn FnOnce(&Api, SocketAddr) -> Result<(), Problem>>;

/// What makes a daemon an agent or a hub.
#[derive(Default)]
pub struct Additions {
    pub fleet: Option<Arc<crate::fleet::Fleet>>,
    pub begin: Option<Begin>,
}

/// Anyone can become the demo's admin, so a demo and real GPUs never share a store.
pub fn claim(store: &Store, kind: Kind) -> Result<(), Problem> {
    let word = match kind {
        Kind::Real => "real GPUs",
        Kind::Demo => "a demo",
        Kind::Hub => "a hub",
    };
    match store.fact("used for")? {
        None => store.set_fact("used for", word),
        Some(used) if used == word => Ok(()),
        Some(used) => Err(Problem::bad_request(
            format!(
                "{} is the store of {used}, not of {word}.",
                store.path().display()
            ),
            "Choose another --data-dir.",
        )),
    }
}

/// The address of this store's page, as it is or last was.
pub fn page_url(store: &Store, settings: &Settings) -> Result<String, Problem> {
    Ok(store
        .fact("page")?
        .unwrap_or_else(|| origin_of(settings.listen, false)))
}

fn origin_of(mut address: SocketAddr, has_tls: bool) -> String {
    match (has_tls, address.ip().is_unspecified()) {
        (true, true) => return format!("https://{}:{}", Host::name(), address.port()),
        (false, true) => address.set_ip(std::net::Ipv4Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http{}://{address}", if has_tls { "s" } else { "" })
}

pub fn run(
    settings: &Settings,
    serving: DaemonSettings,
    engine: Arc<Engine>,
    kind: Kind,
    additions: Additions,
    as_json: bool,
) -> Result<(), Problem> {
    if !settings.listen.ip().is_loopback() && !settings.behind_proxy && serving.tls.is_none() {
        return Err(Problem::bad_request(
            format!(
                "{} is not a loopback address, and sign-ins would cross the network unencrypted.",
                settings.listen.ip()
            ),
            "Add --tls-cert and --tls-key, or --tls-self-signed. Or keep the default and use `ssh -L`, or put a proxy with TLS in front and pass --behind-proxy.",
        ));
    }
    if let Some(file) = &settings.hooks {
        HooksFile::read(file)?
            .warnings
            .iter()
            .for_each(output::warn);
    }
    super::logging::to_standard_error();
    engine.store.check()?;
    claim(&engine.store, kind)?;
    engine.store.log_head()?;
    // The usual soft limit is as low as the limit on connections.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 18).max(soft), hard)
    });
    let _only_daemon = be_the_only_daemon(settings)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .map_err(Problem::internal)?;
    let served = runtime.block_on(serve(settings, serving, engine, kind, additions, as_json));
    // A request may still be waiting for a driver that hangs.
    runtime.shutdown_background();
    served
}

fn be_the_only_daemon(settings: &Settings) -> Result<File, Problem> {
    let file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(settings.data_dir.join("daemon.lock"))
        .map_err(Problem::internal)?;
    let message = format!(
        "Another migdeck daemon is using {}.",
        settings.data_dir.display()
    );
    file.try_lock().map_err(|_| {
        Problem::new(
            Code::Locked,
            message,
            format!(
                "Use that one (`{}` signs in to it), or choose another --data-dir.",
                login_command(settings)
            ),
        )
    })?;
    Ok(file)
}

async fn serve(
    settings: &Settings,
    serving: DaemonSettings,
    engine: Arc<Engine>,
    kind: Kind,
    additions: Additions,
    as_json: bool,
) -> Result<(), Problem> {
    let [mut terminate, mut interrupt] =
        [SignalKind::terminate(), SignalKind::interrupt()].map(|kind| signal(kind).ok());
    let mut hang_up = crate::cli::interrupt::is_heeded(&signal_hook::consts::SIGHUP)
        .then(|| signal(SignalKind::hangup()).ok())
        .flatten();
    let network = TcpListener::bind(settings.listen).await.map_err(|cause| {
        Problem::bad_request(
            format!("migdeck can't listen on {}: {cause}.", settings.listen),
            "Stop what is using that port, or choose another with --listen.",
        )
    })?;
    let address = network.local_addr().map_err(Problem::internal)?;
    let (site, local) = (
        site(settings, &serving)?,
        listen_locally(settings, !serving.socket_roles.is_empty())?,
    );

    let (stop, stopping) = watch::channel(false);
    let api = Api {
        engine: engine.clone(),
        auth: Arc::new(Auth::new(
            engine.store.clone(),
            serving.socket_roles,
            serving.oidc.map(Oidc::new),
        )),
        site: Arc::new(site),
        fleet: additions.fleet,
        demo: kind == Kind::Demo,
        cookie_name: cookie_name(&engine.store)?.into(),
        stopping,
    };
    let server = Server::new(
        api.clone(),
        serving.max_connections.unwrap_or(MAX_CONNECTIONS),
    );
    let listening = tokio::spawn(server.clone().listen(network, local));

    let (kept, (ready, mut is_ready)) = (engine.clone(), watch::channel(()));
    std::thread::spawn(move || background::keep_up(&kept, &ready));
    let (kept, (recording, stop_recording)) = (engine.clone(), std::sync::mpsc::channel());
    let recorder = std::thread::spawn(move || {
        background::record(&kept, serving.event_retention_ms, &stop_recording)
    });

    let running = async {
        // Schedulers that are ordered after this service start only when the layouts are back.
        let _ = is_ready.changed().await;
        let served = engine.clone();
        std::thread::spawn(move || background::broker(&served));
        tokio::task::block_in_place(|| {
            additions.begin.map_or(Ok(()), |begin| begin(&api, address))
        })?;
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        tokio::spawn(background::remember(engine.clone()));
        tokio::task::block_in_place(|| greet(settings, &api, address, as_json))?;
        std::future::pending::<Result<(), Problem>>().await
    };

    let received =
        async |signal: &mut Option<tokio::signal::unix::Signal>| signal.as_mut()?.recv().await;
    tokio::select! {
        failed = running => failed?,
        Some(()) = received(&mut terminate) => {}
        Some(()) = received(&mut interrupt) => {}
        Some(()) = received(&mut hang_up) => {}
    }
    tokio::task::block_in_place(|| engine.drain());
    let _ = fs::remove_file(socket_path(&settings.data_dir));
    listening.abort();
    stop.send_replace(true);
    let _ = tokio::time::timeout(LAST_REQUESTS, server.closed()).await;
    drop(recording);
    let _ = tokio::task::block_in_place(|| recorder.join());
    engine.store.close();
    Ok(())
}

fn site(settings: &Settings, serving: &DaemonSettings) -> Result<Origins, Problem> {
    let hosts = [vec![Host::name()], serving.allowed_hosts.clone()].concat();
    let listened = Some(settings.listen.ip())
        .filter(|address| !address.is_unspecified())
        .map(|address| address.to_string());
    let public = serving
        .public_url
        .as_ref()
        .and_then(|url| Some(url.host_str()?.trim_matches(['[', ']']).to_owned()));
    let mut names = [
        hosts.clone(),
        ["localhost", "127.0.0.1", "::1"].map(Into::into).to_vec(),
    ]
    .concat();
    names.extend(listened.into_iter().chain(public));
    let tls = serving
        .tls
        .as_ref()
        .map(|source| Tls::new(source, &settings.data_dir, &names))
        .transpose()?;
    Ok(Origins {
        public_url: serving.public_url.clone(),
        hosts,
        trusted_proxies: serving.trusted_proxies.clone(),
        tls,
    })
}

/// Where groups have roles, anyone may connect, and is then judged by their ids.
fn listen_locally(settings: &Settings, is_open: bool) -> Result<UnixListener, Problem> {
    let (path, mode) = (
        socket_path(&settings.data_dir),
        if is_open { 0o666 } else { 0o600 },
    );
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).and_then(|listener| {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).map(|()| listener)
    });
    listener.map_err(|cause| {
        Problem::bad_request(
            format!("The socket {} can't be made: {cause}.", path.display()),
            "Choose a --data-dir with a short path on a local disk.",
        )
    })
}

fn cookie_name(store: &Store) -> Result<String, Problem> {
    if let Some(name) = store.fact("cookie name")? {
        return Ok(name);
    }
    let name = format!("migdeck_{}", random::hex::<4>()?);
    store.set_fact("cookie name", &name).map(|()| name)
}

fn login_command(settings: &Settings) -> String {
    match settings.data_dir.as_os_str() == DEFAULT_DATA_DIR {
        true => "migdeck login-link".into(),
        false => format!(
            "migdeck login-link --data-dir {}",
            settings.data_dir.display()
        ),
    }
}

fn greet(
    settings: &Settings,
    Api {
        engine,
        auth,
        site,
        demo,
        fleet,
        ..
    }: &Api,
    address: SocketAddr,
    as_json: bool,
) -> Result<(), Problem> {
    let origin = origin_of(address, site.tls.is_some());
    let page = site
        .public_url
        .as_ref()
        .map_or(origin.as_str(), |url| url.as_str().trim_end_matches('/'));
    engine.store.set_fact("page", page)?;
    for node in engine
        .sampler()
        .snapshot()
        .nodes
        .iter()
        .filter(|_| fleet.is_none())
    {
        node.problems
            .iter()
            .chain(&settings.manage.unmatched(&node.gpus))
            .for_each(output::warn);
    }
    // A service's output is a log, which more people can read than should become admin.
    let is_logged = ["JOURNAL_STREAM", "KUBERNETES_SERVICE_HOST"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
        && !io::stdout().is_terminal();
    let wants_link = *demo || !(is_logged || auth.has_anyone_signed_in()?);
    let link = wants_link
        .then(|| auth.login_link(Actor::migdeck(Channel::Daemon)))
        .transpose()?
        .map(|path| format!("{page}{path}"));
    let fingerprint = site.tls.as_ref().map(Tls::fingerprint);
    if as_json {
        say(
            serde_json::json!({ "origin": origin, "link": link, "data_dir": settings.data_dir, "fingerprint": fingerprint }),
        );
        return Ok(());
    }
    let what = if *demo {
        "migdeck is running on a simulated machine."
    } else {
        "migdeck is running."
    };
    match link {
        Some(link) => say(format_args!(
            "{what} This link signs in as admin, once:\n\n  {link}\n"
        )),
        None => say(format_args!(
            "{what} The page is at {page}, and `{}` signs in to it.",
            login_command(settings)
        )),
    }
    fingerprint.inspect(|fingerprint| {
        say(format_args!(
            "The certificate's SHA-256 fingerprint is {fingerprint}."
        ))
    });
    if address.ip().is_loopback() && site.public_url.is_none() {
        say(format_args!(
            "From another computer, first run:  ssh -L {}:{address} {}",
            address.port(),
            Host::name()
        ));
    }
    if *demo {
        let program = std::env::args().next().unwrap_or_default();
        say(format_args!(
            "In a terminal, try:                {program} --data-dir {} status",
            settings.data_dir.display()
        ));
    }
    Ok(())
}
