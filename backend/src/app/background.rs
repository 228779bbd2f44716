//! What the daemon does unasked, each on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use migdeck_shared::Gpu;
use tokio::sync::watch;

use crate::clock::now_ms;
use crate::node::EventRecorder;
use crate::repeat::log_if_new;
use crate::service::Engine;

const ROUND: Duration = Duration::from_secs(1);
/// How long the start waits for a GPU that has a restore coming.
const LATE_DRIVER: Duration = Duration::from_secs(60);

/// The engine's upkeep, for ever.
pub fn keep_up(engine: &Engine, ready: &watch::Sender<()>) {
    let (started, mut last_problem) = (Instant::now(), None);
    let mut gpus: Vec<_> = engine.sampler().snapshot().gpus().cloned().collect();
    let mut is_ready = false;
    loop {
        log_if_new(
            engine.keep_up(&gpus, Duration::ZERO).err(),
            &mut last_problem,
        );
        // At boot the driver, or a GPU, may come up later than migdeck.
        let is_unseen = || {
            engine
                .store
                .has_baseline_from_before(&engine.executor.host().driver_life())
                .unwrap_or(false)
        };
        let is_late = gpus.is_empty() || gpus.iter().any(|gpu: &Gpu| gpu.problem.is_some());
        let awaits_restore = || {
            (is_late && is_unseen())
                || gpus
                    .iter()
                    .any(|gpu| engine.executor.has_restore_coming(gpu))
        };
        if !is_ready && (started.elapsed() >= LATE_DRIVER || !awaits_restore()) {
            is_ready = true;
            let _ = ready.send(());
        }
        std::thread::sleep(ROUND);
        gpus = engine.sampler().latest().snapshot.gpus().cloned().collect();
    }
}

/// Records events and counts floods of refusals until `stop`'s sender goes. It never waits for the driver.
pub fn record(engine: &Engine, retention_ms: u64, stop: &Receiver<()>) {
    let (mut recorder, mut last_problem) = (EventRecorder::new(retention_ms), None);
    while stop.recv_timeout(ROUND / 2) == Err(RecvTimeoutError::Timeout) {
        let frame = engine.sampler().latest();
        if frame
            .snapshot
            .nodes
            .iter()
            .any(|node| !(node.gpus.is_empty() && node.problems.is_empty()))
        {
            log_if_new(
                recorder
                    .record(&engine.store, &frame.snapshot, now_ms())
                    .err(),
                &mut last_problem,
            );
        }
        engine.store.count_refusals(false);
    }
    engine.store.count_refusals(true);
    log_if_new(
        recorder.stop(&engine.store, now_ms()).err(),
        &mut last_problem,
    );
}

/// Keeps the last hour, for ever. While samples come, it also tells systemd's watchdog that the daemon is well.
pub async fn remember(engine: Arc<Engine>) {
    let (mut rounds, mut seen) = (
        tokio::time::interval(2 * ROUND),
        engine.sampler().latest().sequence,
    );
    rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        rounds.tick().await;
        let frame = engine.sampler().latest();
        engine.history.lock().take(
            frame.snapshot.gpus(),
            now_ms(),
            rounds.period().as_millis() as u64,
        );
        if std::mem::replace(&mut seen, frame.sequence) != frame.sequence {
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]);
        }
    }
}

/// Keeps the queue moving, for ever. It has a thread of its own because it runs operations.
pub fn broker(engine: &Engine) {
    let mut last_problem = None;
    engine.become_daemon();
    loop {
        log_if_new(engine.broker().keep_up().err(), &mut last_problem);
        std::thread::sleep(ROUND / 2);
    }
}
