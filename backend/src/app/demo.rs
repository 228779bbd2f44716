//! `migdeck demo`: the daemon on a simulated machine, with a store and locks of its own.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use migdeck_shared::Problem;
use migdeck_sim::boards::{self, Board};
use migdeck_sim::{Machine, Simulator, Workload};

use super::daemon::{self, Kind};
use crate::cli::Demo;
use crate::config::{DEFAULT_PORT, DaemonOptions, Options, Settings};
use crate::node::driver::Simulated;
use crate::store::Store;

/// Real creates and destroys take 0.2 to 1 s.
const CALL_DELAY_MS: u64 = 300;
const BOARDS_FORM: &str =
    "Name boards or reports with commas between, as in --boards h100,a30,report.json.";

pub fn machine_directory(data_dir: &Path) -> PathBuf {
    data_dir.join("simulated")
}

/// Without `--data-dir` everything is gone at the end. With it, the machine and the audit log are there next time.
pub fn run(options: Options, demo: &Demo, as_json: bool) -> Result<(), Problem> {
    let mut workload = Workload::new(demo.seed);
    let boards: Vec<Board> = demo
        .boards
        .iter()
        .map(|name| board(name))
        .collect::<Result<_, _>>()?;
    let machine = workload.machine_of(&boards, demo.count.map(usize::from));
    let machine = machine.map_err(|error| Problem::bad_request(error.to_string(), BOARDS_FORM))?;

    let scratch = tempfile::Builder::new()
        .prefix("migdeck-demo-")
        .tempdir()
        .map_err(Problem::internal)?;
    // migdeck.toml is for the real daemon, whose store the demo must not touch.
    let defaults = Options {
        data_dir: Some(scratch.path().to_owned()),
        listen: Some(free_address().to_string()),
        ..Options::default()
    };
    let settings = options.over(defaults)?;
    let serving = demo
        .daemon
        .clone()
        .over(DaemonOptions::default(), settings.behind_proxy)?;
    let store = Arc::new(Store::new(&settings.data_dir));
    daemon::claim(&store, Kind::Demo)?;

    let directory = machine_directory(&settings.data_dir);
    let boards = |machine: &Machine| {
        machine
            .gpus
            .iter()
            .map(|gpu| gpu.board().clone())
            .collect::<Vec<_>>()
    };
    let earlier = Simulator::open(&directory).ok().filter(|earlier| {
        earlier
            .machine()
            .is_ok_and(|earlier| boards(&earlier) == boards(&machine))
    });
    let simulator = earlier
        .map_or_else(
            || {
                Simulator::create(
                    &directory,
                    &Machine {
                        delay_ms: CALL_DELAY_MS,
                        ..machine
                    },
                )
            },
            Ok,
        )
        .map_err(Problem::internal)?;
    let settings = Settings {
        host_root: simulator.host_root(),
        cdi_refresh: false,
        ..settings
    };
    let engine = super::engine(
        &settings,
        Box::new(Simulated(simulator.clone())),
        "demo-node".into(),
        store,
    );

    std::thread::scope(|scope| {
        let (_running, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            while !demo.calm
                && stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout)
            {
                let _ = simulator.edit(|machine| workload.tick(machine));
            }
        });
        daemon::run(
            &settings,
            serving,
            engine,
            Kind::Demo,
            daemon::Additions::default(),
            as_json,
        )
    })
}

/// A recorded board by its name, or the board in a self-test's report.
fn board(name: &str) -> Result<Board, Problem> {
    match boards::named(name) {
        Ok(board) => Ok(board.clone()),
        Err(_) if name.contains(['/', '.']) || Path::new(name).exists() => {
            crate::selftest::load_board(Path::new(name))
        }
        Err(error) => Err(Problem::bad_request(error.to_string(), BOARDS_FORM)),
    }
}

/// The usual port, or any if a daemon has that one.
fn free_address() -> SocketAddr {
    let usual = SocketAddr::from(([127, 0, 0, 1], DEFAULT_PORT));
    if TcpListener::bind(usual).is_ok() {
        usual
    } else {
        SocketAddr::new(usual.ip(), 0)
    }
}
