//! The daemon: its two listeners, its upkeep, and an orderly end.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::{Code, Gpu, Problem};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::api::{self, Api, Peer};
use crate::auth::Auth;
use crate::cli::Settings;
use crate::cli::output::{self, say};
use crate::console::{Engine, socket_path};
use crate::holds::Host;
use crate::random;
use crate::store::Store;

const UPKEEP: Duration = Duration::from_secs(1);
/// How long the start waits for a GPU that has a restore coming.
const LATE_DRIVER: Duration = Duration::from_secs(60);
/// How long open requests get once the last operation has ended.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Real,
    Demo,
}

/// Anyone can become the demo's admin, so a demo and real GPUs never share a store.
pub fn claim(store: &Store, kind: Kind) -> Result<(), Problem> {
    let word = if kind == Kind::Demo { "a demo" } else { "real GPUs" };
    match store.fact("used for")? {
        None => store.set_fact("used for", word),
        Some(used) if used == word => Ok(()),
        Some(used) => Err(Problem::bad_request(
            format!("{} is the store of {used}, not of {word}.", store.path().display()),
            "Choose another --data-dir.",
        )),
    }
}

/// Where the daemon of this store listens, or last did.
pub fn origin(store: &Store, settings: &Settings) -> Result<String, Problem> {
    Ok(store.fact("origin")?.unwrap_or_else(|| origin_of(settings.listen)))
}

fn origin_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}

pub fn run(settings: &Settings, engine: Arc<Engine>, kind: Kind, as_json: bool) -> Result<(), Problem> {
    if !settings.listen.ip().is_loopback() && !settings.behind_proxy {
        return Err(Problem::bad_request(
            format!(
                "{} is not a loopback address, and sign-ins would cross the network unencrypted.",
                settings.listen.ip()
            ),
            "Keep the default and reach it with `ssh -L`, or put a proxy with TLS in front and pass --behind-proxy.",
        ));
    }
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    claim(&engine.store, kind)?;
    let _only_daemon = be_the_only_daemon(settings)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .map_err(Problem::internal)?;
    let served = runtime.block_on(serve(settings, engine, kind, as_json));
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
    let message = format!("Another migdeck daemon is using {}.", settings.data_dir.display());
    file.try_lock().map_err(|_| {
        Problem::new(
            Code::Locked,
            message,
            "Use that one (`migdeck login-link` signs in to it), or choose another --data-dir.",
        )
    })?;
    Ok(file)
}

async fn serve(settings: &Settings, engine: Arc<Engine>, kind: Kind, as_json: bool) -> Result<(), Problem> {
    let [mut terminate, mut interrupt] =
        [SignalKind::terminate(), SignalKind::interrupt()].map(|kind| signal(kind).ok());
    // Listening for a hang-up would undo nohup, which takes the terminal away.
    let mut hang_up = io::stdout().is_terminal().then(|| signal(SignalKind::hangup()).ok()).flatten();
    let network = TcpListener::bind(settings.listen).await.map_err(|cause| {
        Problem::bad_request(
            format!("migdeck can't listen on {}: {cause}.", settings.listen),
            "Stop what is using that port, or choose another with --listen.",
        )
    })?;
    let address = network.local_addr().map_err(Problem::internal)?;
    let local = listen_locally(settings)?;
    let (stop, stopping) = watch::channel(false);
    let auth = Arc::new(Auth::new(engine.store.clone()));
    let api = Api {
        engine: engine.clone(),
        auth: auth.clone(),
        demo: kind == Kind::Demo,
        cookie_name: cookie_name(&engine.store)?.into(),
        stopping: stopping.clone(),
    };

    let service = || api::router(api.clone()).into_make_service_with_connect_info::<Peer>();
    let stopped = || {
        let mut stopping = stopping.clone();
        async move { drop(stopping.changed().await) }
    };
    let servers = [
        tokio::spawn(axum::serve(network, service()).with_graceful_shutdown(stopped()).into_future()),
        tokio::spawn(axum::serve(local, service()).with_graceful_shutdown(stopped()).into_future()),
    ];
    let (kept, (ready, mut is_ready)) = (engine.clone(), watch::channel(()));
    std::thread::spawn(move || keep_up(&kept, &ready));
    let running = async {
        // Schedulers that are ordered after this service start only when the layouts are back.
        let _ = is_ready.changed().await;
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        tokio::task::block_in_place(|| greet(settings, &engine, &auth, address, kind, as_json))?;
        std::future::pending::<Result<(), Problem>>().await
    };

    let received = async |signal: &mut Option<tokio::signal::unix::Signal>| signal.as_mut()?.recv().await;
    tokio::select! {
        failed = running => failed?,
        Some(()) = received(&mut terminate) => {}
        Some(()) = received(&mut interrupt) => {}
        Some(()) = received(&mut hang_up) => {}
    }
    tokio::task::block_in_place(|| engine.drain());
    let _ = fs::remove_file(socket_path(&settings.data_dir));
    stop.send_replace(true);
    for server in servers {
        let _ = tokio::time::timeout(LAST_REQUESTS, server).await;
    }
    Ok(())
}

/// The engine's upkeep, for ever. A problem is logged when it first appears, not every round.
fn keep_up(engine: &Engine, ready: &watch::Sender<()>) {
    let started = std::time::Instant::now();
    let (mut gpus, mut last_problem): (Vec<_>, _) = (engine.sampler().snapshot().gpus().cloned().collect(), None);
    loop {
        let problem = engine.keep_up(&gpus, Duration::ZERO).err();
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::warn!("{problem}");
        }
        last_problem = problem;
        // At boot the driver, or a GPU, may come up later than migdeck.
        let is_unseen =
            || engine.store.has_baseline_from_before(&engine.executor.host().driver_life()).unwrap_or(false);
        let is_late = gpus.is_empty() || gpus.iter().any(|gpu: &Gpu| gpu.problem.is_some());
        if !(is_late && started.elapsed() < LATE_DRIVER && is_unseen()) {
            let _ = ready.send(());
        }
        std::thread::sleep(UPKEEP);
        gpus = engine.sampler().latest().snapshot.gpus().cloned().collect();
    }
}

fn listen_locally(settings: &Settings) -> Result<UnixListener, Problem> {
    let path = socket_path(&settings.data_dir);
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)
        .and_then(|listener| fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map(|()| listener));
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

fn greet(
    settings: &Settings,
    engine: &Engine,
    auth: &Auth,
    address: SocketAddr,
    kind: Kind,
    as_json: bool,
) -> Result<(), Problem> {
    let origin = origin_of(address);
    engine.store.set_fact("origin", &origin)?;
    for node in engine.sampler().snapshot().nodes {
        node.problems.iter().for_each(output::warn);
    }
    let link = if kind == Kind::Demo || !auth.has_anyone_signed_in()? {
        Some(format!("{origin}{}", auth.login_link()?))
    } else {
        None
    };
    if as_json {
        say(serde_json::json!({ "origin": origin, "link": link, "data_dir": settings.data_dir }));
        return Ok(());
    }
    let what = if kind == Kind::Demo { "migdeck is running on a simulated machine." } else { "migdeck is running." };
    match link {
        Some(link) => say(format_args!("{what} This link signs in as admin, once:\n\n  {link}\n")),
        None => say(format_args!("{what} The page is at {origin}, and `migdeck login-link` signs in to it.")),
    }
    say(format_args!(
        "From another computer, first run:  ssh -L {0}:{1} {2}",
        address.port(),
        origin.trim_start_matches("http://"),
        Host::name()
    ));
    if kind == Kind::Demo {
        let program = std::env::args().next().unwrap_or_default();
        say(format_args!(
            "In a terminal, try:                {program} --data-dir {} status",
            settings.data_dir.display()
        ));
    }
    Ok(())
}
