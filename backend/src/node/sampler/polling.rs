//! The sampler's threads. One keeps time and publishes, and never calls the driver. Opening a session and reading a
//! GPU each get a thread of their own, so that whatever hangs, the rest goes on.

use std::sync::Arc;

use std::time::{Duration, Instant};

use migdeck_shared::{Mig, Mode, Problem};
use parking_lot::MutexGuard;

use super::gpu_state::{GpuState, Reader};
use super::{OpenSession, Shared, State, WATCHED_INTERVAL, xids};
use crate::node::driver::{DriverError, Event};
use crate::threads;

const UNWATCHED_INTERVAL: Duration = Duration::from_secs(2);
/// A long-lived session has been seen to miss other tools' changes.
const SESSION_LIFE: Duration = Duration::from_secs(5);
/// While no GPU has MIG on, there are no instances to miss. Opening a session costs as much as a hundred reads.
const SESSION_LIFE_WITHOUT_MIG: Duration = Duration::from_secs(60);
const RETRY_OPENING: Duration = Duration::from_secs(1);
/// How long a round waits for its reads. Later ones are published with the next.
const ROUND_WAIT: Duration = Duration::from_millis(150);

pub(super) fn keep_time(shared: &Arc<Shared>) {
    let mut state = shared.state.lock();
    while !state.stopped {
        let started = Instant::now();
        (state.urgent, state.round_started) = (false, Some(started));
        open_if_due(shared, &mut state);
        start_reads(shared, &mut state);
        let under_way = |state: &mut State| {
            state
                .slots
                .iter()
                .any(|slot| slot.reading_since.is_some_and(|since| since >= started))
        };
        shared
            .changed
            .wait_while_for(&mut state, under_way, ROUND_WAIT);
        state.is_known |= state.failure.is_some()
            || (state.system.is_some() && state.slots.iter().all(GpuState::is_known));
        shared.publish(&mut state);
        state.rounds += 1;
        shared.changed.notify_all();

        let is_watched = shared.frames.receiver_count() > 0 || !state.is_known;
        let next = started
            + if is_watched {
                WATCHED_INTERVAL
            } else {
                UNWATCHED_INTERVAL
            };
        shared
            .changed
            .wait_while_until(&mut state, |state| !state.urgent && !state.stopped, next);
    }
}

fn open_if_due(shared: &Arc<Shared>, state: &mut MutexGuard<'_, State>) {
    let is_plain = |slot: &GpuState| {
        slot.gpu.problem.is_none()
            && slot
                .gpu
                .mig
                .is_none_or(|mig| mig == Mig::settled(Mode::Off))
    };
    let has_no_mig =
        state.link.is_some() && !state.slots.is_empty() && state.slots.iter().all(is_plain);
    let longer = if has_no_mig {
        SESSION_LIFE_WITHOUT_MIG - SESSION_LIFE
    } else {
        Duration::ZERO
    };
    if state.is_opening
        || state.away > 0
        || state
            .reopen_at
            .is_some_and(|at| at + longer > Instant::now())
    {
        return;
    }
    let shared = shared.clone();
    state.is_opening = threads::start(move || open(&shared));
}

fn open(shared: &Shared) {
    let opened = shared.driver.open().and_then(|session| {
        Ok(Arc::new(OpenSession {
            system: session.system()?,
            session,
        }))
    });
    let problems = opened
        .as_ref()
        .map(|link| {
            shared
                .resolver
                .problems(&link.system, shared.driver.is_read_only())
        })
        .unwrap_or_default();
    let mut state = shared.state.lock();
    let (old_link, mut old_slots) = (state.link.take(), Vec::new());
    match opened {
        // It opened too late for someone who needs the sampler away.
        Ok(link) if state.away > 0 => MutexGuard::unlocked(&mut state, || drop(link)),
        Ok(link) => {
            let count = link.system.gpu_count;
            old_slots.extend(
                state
                    .slots
                    .extract_if(.., |slot| slot.gpu.id.index >= count),
            );
            let known = state.slots.len() as u32;
            state
                .slots
                .extend((known..count).map(|index| GpuState::new(&shared.resolver.node, index)));
            state.links.retain(|link| link.strong_count() > 0);
            state.links.push(Arc::downgrade(&link));
            (state.system, state.failure, state.problems) =
                (Some(link.system.clone()), None, problems);
            (state.link, state.reopen_at) = (Some(link), Some(Instant::now() + SESSION_LIFE));
            state.urgent |= old_link.is_none();
        }
        Err(error) => {
            let problem = Problem::from(error);
            let readers = state.slots.iter_mut().map(|slot| {
                slot.fail(problem.clone());
                std::mem::take(&mut slot.reader)
            });
            let readers: Vec<Reader> = readers.collect();
            state.urgent |= state.failure.is_none();
            (state.failure, state.reopen_at) =
                (Some(problem), Some(Instant::now() + RETRY_OPENING));
            MutexGuard::unlocked(&mut state, || drop(readers));
        }
    }
    state.is_opening = false;
    shared.changed.notify_all();
    // Closing a session can take a while.
    drop(state);
    drop((old_link, old_slots));
}

fn start_reads(shared: &Arc<Shared>, state: &mut MutexGuard<'_, State>) {
    let State {
        link: Some(link),
        slots,
        taken,
        away: 0,
        ..
    } = &mut **state
    else {
        return;
    };
    for (index, slot) in slots
        .iter_mut()
        .enumerate()
        .filter(|(_, slot)| slot.reading_since.is_none() && !taken.contains(&slot.gpu.id.uuid))
    {
        let (shared, link, reader, turn) = (
            shared.clone(),
            link.clone(),
            std::mem::take(&mut slot.reader),
            slot.turn,
        );
        let started = threads::start(move || read(&shared, &link, index, reader, turn));
        slot.reading_since = started.then(Instant::now);
    }
}

fn read(shared: &Shared, link: &Arc<OpenSession>, index: usize, mut reader: Reader, turn: u64) {
    let mut events = Vec::new();
    let answer = reader.read(link, index as u32, &shared.resolver, &mut events);
    if matches!(answer, Err(DriverError::Timeout { .. })) {
        collect_events(shared, &mut shared.state.lock(), link);
        // Another try would only strand another process in the kernel, so this GPU waits until the last has gone.
        while !link.session.close(Duration::from_secs(1)) {}
    }
    let mut guard = shared.state.lock();
    let state = &mut *guard;
    let is_current = state
        .link
        .as_ref()
        .is_some_and(|current| Arc::ptr_eq(current, link));
    if is_current
        && (events.contains(&Event::MigChanged)
            || answer.as_ref().is_err_and(DriverError::ends_session))
    {
        state.reopen_at = None;
    }
    if let Some(slot) = state.slots.get_mut(index) {
        match answer {
            _ if slot.turn != turn => {}
            Ok(gpu) => slot.take(gpu),
            // The sampler closed that session itself.
            Err(DriverError::Gone { .. }) if !is_current => {}
            Err(error) => slot.fail(error.into()),
        }
        slot.hear(&events);
    }
    // The read counts as under way until this is done, so that a request that follows it finds the cordon.
    record_errors(shared, &mut guard, index);
    if let Some(slot) = guard.slots.get_mut(index) {
        slot.reading_since = None;
        std::mem::swap(&mut slot.reader, &mut reader);
    }
    shared.changed.notify_all();
    drop(guard);
}

/// Takes the events that a session still has, before it is closed.
pub(super) fn collect_events(
    shared: &Shared,
    state: &mut MutexGuard<'_, State>,
    link: &OpenSession,
) {
    for (index, event) in MutexGuard::unlocked(state, || link.session.unread_events()) {
        if let Some(slot) = state.slots.get_mut(index as usize) {
            slot.hear(&[event]);
        }
        record_errors(shared, state, index as usize);
    }
}

fn record_errors(shared: &Shared, state: &mut MutexGuard<'_, State>, index: usize) {
    let Some(slot) = state
        .slots
        .get_mut(index)
        .filter(|slot| !slot.errors.unrecorded.is_empty())
    else {
        return;
    };
    let id = slot.gpu.id.clone();
    let mut records = std::mem::take(&mut slot.errors.unrecorded);
    let cordon = MutexGuard::unlocked(state, || xids::write(&shared.store, &id, &mut records));
    if let Some(slot) = state.slots.get_mut(index) {
        slot.errors.unrecorded.append(&mut records);
        if cordon.is_some() {
            // A read that is under way may not have the cordon.
            slot.turn += 1;
            slot.gpu.cordon = cordon;
        }
    }
}
