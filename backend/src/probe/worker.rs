//! A probe's jobs. Each is a process of this binary with a CUDA context of its own, as a real job would be.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use migdeck_shared::probe::Work;
use serde::{Deserialize, Serialize};

use crate::node::driver::cuda::Cuda;

pub const COMMAND: &str = "__probe-worker";
/// Long enough that waiting for the device costs nothing, and short enough to end a run on time.
const BATCH: Duration = Duration::from_millis(10);
/// Beyond the run itself.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Load(Work),
    Run { ms: u32 },
}

/// Calls a second.
type Reply = Result<f64, String>;

/// The worker's side: one reply for each order, until its input ends.
pub fn work(cublas: Option<&Path>) -> ExitCode {
    let mut cuda = Cuda::open(cublas);
    for order in std::io::stdin()
        .lines()
        .map_while(|line| serde_json::from_str(&line.ok()?).ok())
    {
        let reply: Reply =
            cuda.as_mut()
                .map_err(|cause| cause.clone())
                .and_then(|cuda| match order {
                    Order::Load(work) => cuda.load(work).and_then(|()| cuda.run(2)).map(|()| 0.0),
                    Order::Run { ms } => rate(cuda, Duration::from_millis(ms.into())),
                });
        if writeln!(std::io::stdout(), "{}", crate::json::line(&reply)).is_err() {
            break;
        }
    }
    ExitCode::SUCCESS
}

fn rate(cuda: &Cuda, length: Duration) -> Reply {
    let (started, mut calls, mut batch) = (Instant::now(), 0u64, 1);
    while started.elapsed() < length {
        let began = Instant::now();
        cuda.run(batch)?;
        calls += u64::from(batch);
        batch = if began.elapsed() < BATCH {
            (batch * 2).min(4096)
        } else {
            batch
        };
    }
    Ok(calls as f64 / started.elapsed().as_secs_f64())
}

/// The probe's side.
pub struct Worker {
    child: Child,
    replies: Receiver<Reply>,
}

impl Worker {
    pub fn start(
        variables: &BTreeMap<String, String>,
        cublas: Option<&Path>,
    ) -> Result<Self, String> {
        let mut command = Command::new(std::env::current_exe().map_err(|cause| cause.to_string())?);
        command
            .arg(COMMAND)
            .args(cublas)
            .env_remove("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
            .env_remove("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
        // Unless `variables` name a group, no MPS daemon of the machine may pick the job up.
        command
            .env("CUDA_MPS_PIPE_DIRECTORY", "/dev/null")
            .envs(variables);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|cause| cause.to_string())?;
        let ((sender, replies), output) = (
            channel(),
            child.stdout.take().ok_or("a worker has no output")?,
        );
        std::thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|reply| sender.send(reply))
        });
        Ok(Self { child, replies })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A worker that has gone shows when its reply is asked for.
    pub fn send(&mut self, order: &Order) {
        self.child
            .stdin
            .iter_mut()
            .for_each(|input| _ = writeln!(input, "{}", crate::json::line(order)));
    }

    pub fn reply(&self) -> Reply {
        self.replies
            .recv_timeout(REPLY_TIMEOUT)
            .unwrap_or_else(|_| Err("a worker ended or hung".into()))
    }
}

impl Drop for Worker {
    /// It is asked first, since killing a client in the middle of a kernel can upset an MPS server.
    fn drop(&mut self) {
        self.child.stdin.take();
        while self.replies.recv_timeout(Duration::from_secs(10)).is_ok() {}
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
