//! A seeded trace of requests on 8 H100s, through the queue and the planner, beside first-fit and a fixed layout.
//! Time is simulated, and a step takes none.

use std::collections::BTreeSet;

use migdeck::service::Service;
use migdeck_shared::api::Role;
use migdeck_shared::capacity::*;
use migdeck_shared::*;

use crate::report::row;
use crate::rig::{Rig, actor};

const GPUS: usize = 8;
const ARRIVALS: usize = 10_000;
const MEAN_MS: f64 = 3_600_000.0;
const MAX_WAIT_MS: u64 = 1_800_000;
/// MiB, and how often in a hundred it is asked for. They take 1, 2, 4 and 8 memory slices.
const SIZES: [(u64, u32); 4] = [(8_000, 45), (18_000, 25), (36_000, 22), (72_000, 8)];

struct Arrival {
    at_ms: u64,
    lasts_ms: u64,
    size: usize,
}

#[derive(Default, Clone, Copy)]
struct Tally {
    served: f64,
    waited_ms: f64,
    slice_ms: f64,
    steps: f64,
}

impl Tally {
    fn serve(&mut self, arrival: &Arrival, now_ms: u64) {
        self.served += 1.0;
        self.waited_ms += (now_ms - arrival.at_ms) as f64;
        self.slice_ms += (arrival.lasts_ms << arrival.size) as f64;
    }
}

fn trace(seed: u64, load: f64) -> Vec<Arrival> {
    let (mut random, mut at_ms) = (fastrand::Rng::with_seed(seed), 0);
    let sizes: Vec<usize> = (0..SIZES.len())
        .flat_map(|size| vec![size; SIZES[size].1 as usize])
        .collect();
    let gap_ms = MEAN_MS
        * sizes
            .iter()
            .map(|size| f64::from(1 << size) / 100.0)
            .sum::<f64>()
        / (load * 8.0 * GPUS as f64);
    let arrive = |_| {
        let mut around = |mean: f64| 1 + (-mean * (1.0 - random.f64()).ln()) as u64;
        at_ms += around(gap_ms);
        Arrival {
            at_ms,
            lasts_ms: around(MEAN_MS),
            size: sizes[random.usize(..100)],
        }
    };
    (0..ARRIVALS).map(arrive).collect()
}

/// Calls `moment` at each arrival and departure with the arrivals that wait. It gives the ends of those that it served.
fn play(trace: &[Arrival], mut moment: impl FnMut(u64, &mut Vec<usize>) -> Vec<u64>) {
    let mut moments = BTreeSet::from_iter(trace.iter().map(|arrival| arrival.at_ms));
    let (mut coming, mut waiting) = ((0..trace.len()).peekable(), Vec::new());
    while let Some(now_ms) = moments.pop_first() {
        waiting.extend(coming.next_if(|&n| trace[n].at_ms == now_ms));
        waiting.retain(|&n| trace[n].at_ms + MAX_WAIT_MS > now_ms);
        moments.extend(moment(now_ms, &mut waiting));
    }
}

fn on_demand(blank: &[Gpu], trace: &[Arrival], ranking: Ranking) -> Tally {
    let (mut gpus, mut ledger, mut tally) = (blank.to_vec(), Ledger::default(), Tally::default());
    play(trace, |now_ms, waiting| {
        ledger.leases.retain(|lease| lease.expires_at_ms > now_ms);
        let mut ends = Vec::new();
        loop {
            ledger.waiting = waiting.iter().map(|&n| request(n, &trace[n])).collect();
            gpus.iter_mut().for_each(|gpu| ledger.mark(gpu, now_ms));
            let mut room = Allocator::now(&gpus, &ledger, now_ms);
            room.ranking = ranking;
            let Some((request, mut grants)) = serve(room, &ledger, now_ms).next else {
                return ends;
            };
            let (n, grant): (usize, _) = (request.id.parse().unwrap(), grants.remove(0));
            let gpu = &mut gpus[grant.gpu.index as usize];
            let plan =
                planner::plan(gpu, &goal_with(gpu, &Vec::from_iter(&grant.place)).into()).unwrap();
            gpu.instances = plan
                .after
                .layout
                .instances()
                .iter()
                .map(|instance| live(gpu, instance))
                .collect();
            tally.steps += plan.steps.len() as f64;
            tally.serve(&trace[n], now_ms);
            waiting.retain(|&other| other != n);
            ends.push(now_ms + trace[n].lasts_ms);
            ledger.leases.push(lease(grant, now_ms + trace[n].lasts_ms));
        }
    });
    tally
}

/// So many instances of each size. Any that is large enough serves, and nobody waits for one who is ahead.
fn fixed(counts: [usize; 4], trace: &[Arrival]) -> Tally {
    let (mut free_at, mut tally) = (counts.map(|count| vec![0; count]), Tally::default());
    play(trace, |now_ms, waiting| {
        let mut ends = Vec::new();
        waiting.retain(|&n| {
            let Some(free) = free_at[trace[n].size..]
                .iter_mut()
                .flatten()
                .find(|at| **at <= now_ms)
            else {
                return true;
            };
            *free = now_ms + trace[n].lasts_ms;
            ends.push(*free);
            tally.serve(&trace[n], now_ms);
            false
        });
        ends
    });
    tally
}

/// Changes one GPU at a time to the full layout that serves the most of this very trace, until none does better.
fn best_fixed(trace: &[Arrival]) -> Tally {
    // The most that an H100 holds of each size at once.
    const FULL: [[usize; 4]; 10] = [
        [0, 0, 0, 1],
        [0, 0, 2, 0],
        [0, 2, 1, 0],
        [2, 1, 1, 0],
        [4, 0, 1, 0],
        [0, 4, 0, 0],
        [2, 3, 0, 0],
        [4, 2, 0, 0],
        [6, 1, 0, 0],
        [7, 0, 0, 0],
    ];
    let of = |node: &[[usize; 4]]| {
        fixed(
            [0, 1, 2, 3].map(|size| node.iter().map(|gpu| gpu[size]).sum()),
            trace,
        )
    };
    let climb = |first: &[usize; 4]| {
        let mut best = (vec![*first; GPUS], Tally::default());
        loop {
            let changes = (0..GPUS)
                .filter(|&gpu| !best.0[..gpu].contains(&best.0[gpu]))
                .flat_map(|gpu| FULL.map(|full| (gpu, full)));
            let nodes =
                changes.map(|(gpu, full)| [&best.0[..gpu], &[full], &best.0[gpu + 1..]].concat());
            match nodes
                .map(|node| (node.clone(), of(&node)))
                .max_by(|a, b| a.1.slice_ms.total_cmp(&b.1.slice_ms))
            {
                Some(next) if next.1.slice_ms > best.1.slice_ms => best = next,
                _ => return best.1,
            }
        }
    };
    FULL.iter()
        .step_by(3)
        .map(climb)
        .max_by(|a, b| a.slice_ms.total_cmp(&b.slice_ms))
        .unwrap()
}

fn first_fit(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    let key = |it: &Candidate| (it.memory_mib, it.compute_slices, it.index, it.start);
    key(a).cmp(&key(b))
}

pub fn run() {
    let state = Rig::new(&["h100"; GPUS]).service().state().unwrap();
    let blank = Vec::from_iter(state.gpus().map(|gpu| Gpu {
        on_demand: true,
        ..gpu.clone()
    }));
    for load in [0.7, 0.9] {
        let traces = [1, 2, 3, 4, 5].map(|seed| trace(seed, load));
        let all_ms: f64 = traces
            .iter()
            .map(|trace| trace[ARRIVALS - 1].at_ms as f64 * 8.0 * GPUS as f64)
            .sum();
        let ours = traces
            .each_ref()
            .map(|trace| on_demand(&blank, trace, best_place));
        let first = traces
            .each_ref()
            .map(|trace| on_demand(&blank, trace, first_fit));
        let best = traces.each_ref().map(|trace| best_fixed(trace));
        let total = |tallies: [Tally; 5]| {
            tallies.iter().fold((0.0, 0.0), |sum, it| {
                (sum.0 + it.slice_ms, sum.1 + it.steps)
            })
        };
        let (beats_fixed, beats_first) = (
            total(ours).0 > total(best).0,
            total(ours).0 >= total(first).0 && total(ours).1 < total(first).1,
        );
        for (name, tallies, target, is_met) in [
            ("migdeck", ours, "", true),
            (
                "first-fit",
                first,
                "migdeck serves no less, in fewer steps",
                beats_first,
            ),
            (
                "the best fixed layout",
                best,
                "migdeck serves more",
                beats_fixed,
            ),
        ] {
            let sum = |of: fn(&Tally) -> f64| tallies.iter().map(of).sum::<f64>();
            let measured = format!(
                "{:.1}% of requests served, after {:.1} min; {:.2}% of the slices in use; {:.0} steps",
                sum(|it| it.served) / (0.05 * ARRIVALS as f64),
                sum(|it| it.waited_ms) / sum(|it| it.served) / 60_000.0,
                100.0 * sum(|it| it.slice_ms) / all_ms,
                sum(|it| it.steps) / 5.0
            );
            row(
                &format!("requests at {:.0}% load, {name}", 100.0 * load),
                &measured,
                target,
                is_met,
            );
        }
    }
}

fn request(n: usize, arrival: &Arrival) -> Request {
    Request {
        id: n.to_string().into(),
        actor: actor(Role::Member),
        owners: vec![Person::default()],
        size: Size::MemoryMib(SIZES[arrival.size].0),
        way: SharingMode::Instance,
        sm_percent: None,
        existing_only: false,
        term: Term::ForMs(arrival.lasts_ms),
        reason: None,
        tether: None,
        asked_at_ms: arrival.at_ms,
        gives_up_at_ms: arrival.at_ms + MAX_WAIT_MS,
        waits_for: String::new(),
    }
}

fn lease(grant: Grant, expires_at_ms: u64) -> Lease {
    Lease {
        id: Default::default(),
        request: Default::default(),
        owner: Person::default(),
        asked_by: String::new(),
        grant,
        uuid: String::new(),
        variables: Default::default(),
        reason: None,
        granted_at_ms: 0,
        expires_at_ms,
        tether: None,
    }
}

fn live(gpu: &Gpu, instance: &Instance) -> LiveInstance {
    let mut live = LiveInstance::assumed(gpu.board.as_ref(), instance);
    live.compute
        .iter_mut()
        .for_each(|part| part.uuid = Some(String::new()));
    live
}
