//! One round of sampling. The round itself never calls the driver: opening a session and reading
//! each GPU get a thread of their own, so that whatever hangs, the rest goes on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::{Mig, Mode, Problem};
use parking_lot::MutexGuard;

use super::gpu_state::GpuState;
use super::reader::Reader;
use super::{OpenSession, Shared, State, WATCHED_INTERVAL, xids};
use crate::node::driver::{DriverError, Event};
use crate::{error_chain, runtime};

const UNWATCHED_INTERVAL: Duration = Duration::from_secs(2);
/// A session that stays open has been seen to miss other tools' changes.
const SESSION_LIFETIME: Duration = Duration::from_secs(5);
/// While no GPU has MIG on, there are no instances to miss, and opening a session costs as much as
/// a hundred reads.
const SESSION_LIFETIME_WITHOUT_MIG: Duration = Duration::from_secs(60);
const OPEN_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a round waits for its reads. Those that take longer are published with a later round.
const ROUND_TIMEOUT: Duration = Duration::from_millis(150);

/// Reads every GPU and publishes a frame. Returns the time until the next round.
pub(super) fn run_round(shared: &Arc<Shared>) -> Result<Duration, Problem> {
    let mut state = shared.state.lock();
    let started_at = Instant::now();
    state.round_started_at = Some(started_at);
    if is_new_session_due(&state) {
        let shared = shared.clone();
        runtime::spawn_blocking(move || open_session(&shared))?;
        state.is_opening = true;
    }
    start_reads(shared, &mut state)?;
    let is_reading = |state: &mut State| {
        let mut starts = state
            .gpus
            .iter()
            .filter_map(|gpu_state| gpu_state.read_started_at);
        starts.any(|at| at >= started_at)
    };
    shared
        .changed
        .wait_while_for(&mut state, is_reading, ROUND_TIMEOUT);

    let knows_all_gpus = state.system.is_some() && state.gpus.iter().all(GpuState::is_known);
    state.has_first_frame |= knows_all_gpus || state.failure.is_some();
    shared.publish(&mut state);
    state.rounds += 1;
    shared.changed.notify_all();

    let is_watched = shared.frames.receiver_count() > 0 || !state.has_first_frame;
    let interval = if is_watched {
        WATCHED_INTERVAL
    } else {
        UNWATCHED_INTERVAL
    };
    Ok(interval.saturating_sub(started_at.elapsed()))
}

fn is_new_session_due(state: &State) -> bool {
    if state.is_opening || state.full_suspensions > 0 {
        return false;
    }
    let Some(mut due_at) = state.reopen_at else {
        return true;
    };
    let has_mig_off = |GpuState { gpu, .. }: &GpuState| {
        gpu.problem.is_none() && gpu.mig.is_none_or(|mig| mig == Mig::settled(Mode::Off))
    };
    if state.session.is_some() && !state.gpus.is_empty() && state.gpus.iter().all(has_mig_off) {
        due_at += SESSION_LIFETIME_WITHOUT_MIG - SESSION_LIFETIME;
    }
    due_at <= Instant::now()
}

fn open_session(shared: &Shared) {
    let opened = shared.driver.open().and_then(|session| {
        let system = session.system()?;
        Ok(Arc::new(OpenSession { session, system }))
    });
    let problems = match &opened {
        Ok(open) => shared
            .resolver
            .problems(&open.system, shared.driver.is_read_only()),
        Err(_) => Vec::new(),
    };

    let mut state = shared.state.lock();
    let old_session = state.session.take();
    let mut removed_gpus = Vec::new();
    match opened {
        // Someone has suspended the sampler meanwhile.
        Ok(open) if state.full_suspensions > 0 => MutexGuard::unlocked(&mut state, || drop(open)),
        Ok(open) => {
            removed_gpus = adopt_session(shared, &mut state, open);
            state.problems = problems;
            if old_session.is_none() {
                shared.wake.notify_one();
            }
        }
        Err(error) => fail_to_open(shared, &mut state, error.into()),
    }
    state.is_opening = false;
    shared.changed.notify_all();
    // Closing a session can take a while, so unlock first.
    drop(state);
    drop(old_session);
    drop(removed_gpus);
}

/// Makes `open` the current session. Returns the GPUs that the driver no longer has.
fn adopt_session(shared: &Shared, state: &mut State, open: Arc<OpenSession>) -> Vec<GpuState> {
    let count = open.system.gpu_count;
    let removed = state
        .gpus
        .extract_if(.., |gpu_state| gpu_state.gpu.id.index >= count)
        .collect();
    for index in state.gpus.len() as u32..count {
        state.gpus.push(GpuState::new(&shared.resolver.node, index));
    }
    state
        .all_sessions
        .retain(|session| session.strong_count() > 0);
    state.all_sessions.push(Arc::downgrade(&open));
    state.system = Some(open.system.clone());
    state.session = Some(open);
    state.reopen_at = Some(Instant::now() + SESSION_LIFETIME);
    if state.failure.take().is_some() {
        tracing::info!("The driver answers again");
    }
    removed
}

fn fail_to_open(shared: &Shared, state: &mut MutexGuard<'_, State>, problem: Problem) {
    if state.failure.as_ref() != Some(&problem) {
        tracing::warn!(
            error = error_chain::describe(&problem),
            "No driver session could be opened"
        );
        shared.wake.notify_one();
    }
    let mut readers = Vec::new();
    for gpu_state in &mut state.gpus {
        gpu_state.fail(problem.clone());
        readers.push(std::mem::take(&mut gpu_state.reader));
    }
    state.failure = Some(problem);
    state.reopen_at = Some(Instant::now() + OPEN_RETRY_DELAY);
    // A reader may hold the last reference to a session.
    MutexGuard::unlocked(state, || drop(readers));
}

fn start_reads(shared: &Arc<Shared>, state: &mut State) -> Result<(), Problem> {
    let Some(session) = &state.session else {
        return Ok(());
    };
    if state.full_suspensions > 0 {
        return Ok(());
    }
    for (index, gpu_state) in state.gpus.iter_mut().enumerate() {
        if gpu_state.read_started_at.is_some()
            || state.suspended_gpus.contains(&gpu_state.gpu.id.uuid)
        {
            continue;
        }
        let shared = shared.clone();
        let session = session.clone();
        let reader = std::mem::take(&mut gpu_state.reader);
        let generation = gpu_state.generation;
        runtime::spawn_blocking(move || read_gpu(&shared, &session, index, reader, generation))?;
        gpu_state.read_started_at = Some(Instant::now());
    }
    Ok(())
}

fn read_gpu(
    shared: &Shared,
    open: &Arc<OpenSession>,
    index: usize,
    mut reader: Reader,
    generation: u64,
) {
    let mut events = Vec::new();
    let result = reader.read(open, index as u32, &shared.resolver, &mut events);
    if matches!(result, Err(DriverError::Timeout { .. })) {
        collect_events(shared, &mut shared.state.lock(), open);
        // Another try would only leave another process stuck in the kernel, so this GPU waits until
        // the last one has gone.
        while !open.session.close(Duration::from_secs(1)) {}
    }

    let mut state = shared.state.lock();
    let is_current = state
        .session
        .as_ref()
        .is_some_and(|current| Arc::ptr_eq(current, open));
    let is_broken = result.as_ref().is_err_and(DriverError::ends_session);
    if is_current && (is_broken || events.contains(&Event::MigChanged)) {
        state.reopen_at = None;
    }
    if let Some(gpu_state) = state.gpus.get_mut(index) {
        let now_ms = shared.clock.now_ms();
        match result {
            _ if gpu_state.generation != generation => {}
            Ok(gpu) => gpu_state.update(gpu, now_ms),
            // The sampler has closed that session itself.
            Err(DriverError::Gone { .. }) if !is_current => {}
            Err(error) => gpu_state.fail_read(error.into()),
        }
        gpu_state.add_events(&events, now_ms);
        gpu_state.has_answered = true;
    }
    // The read counts as under way until this is done, so that a request after it finds the cordon.
    record_xids(shared, &mut state, index);
    if let Some(gpu_state) = state.gpus.get_mut(index) {
        gpu_state.read_started_at = None;
        gpu_state.has_answered = false;
        std::mem::swap(&mut gpu_state.reader, &mut reader);
    }
    shared.changed.notify_all();
    // The reader may hold the last reference to a session, so unlock first.
    drop(state);
}

/// Takes the events that a session still has, before it is closed.
pub(super) fn collect_events(
    shared: &Shared,
    state: &mut MutexGuard<'_, State>,
    open: &OpenSession,
) {
    for (index, event) in MutexGuard::unlocked(state, || open.session.unread_events()) {
        if let Some(gpu_state) = state.gpus.get_mut(index as usize) {
            gpu_state.add_events(&[event], shared.clock.now_ms());
        }
        record_xids(shared, state, index as usize);
    }
}

/// Writes a GPU's new Xids and cordons to the store. The state is unlocked meanwhile.
fn record_xids(shared: &Shared, state: &mut MutexGuard<'_, State>, index: usize) {
    let Some(gpu_state) = state.gpus.get_mut(index) else {
        return;
    };
    let mut records = std::mem::take(&mut gpu_state.errors.unrecorded);
    if records.is_empty() {
        return;
    }
    let id = gpu_state.gpu.id.clone();
    let now_ms = shared.clock.now_ms();
    let cordon = MutexGuard::unlocked(state, || {
        xids::write(&shared.store, &id, &mut records, now_ms)
    });
    if let Some(gpu_state) = state.gpus.get_mut(index) {
        gpu_state.errors.unrecorded.append(&mut records);
        if cordon.is_some() {
            gpu_state.discard_current_read();
            gpu_state.gpu.cordon = cordon;
        }
    }
}
