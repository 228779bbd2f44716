//! Seeded random GPUs and goals on every board. The planner's results are checked against the
//! brute-force search and against `rules::check`.

use std::cell::Cell;
use std::collections::BTreeMap;

use migdeck_shared::planner::plan;
use migdeck_shared::*;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::brute_force::{self, Places};
use crate::support::*;

const CASES_PER_BOARD: u32 = 150;

/// The random choices from which one layout is built.
#[derive(Debug)]
struct LayoutSeed {
    /// Selects one of the board's legal sets of places.
    places: Index,
    instances: Vec<InstanceSeed>,
}

#[derive(Debug)]
struct InstanceSeed {
    is_split: bool,
    /// Selects the compute instances, if it is split.
    compute_layout: Index,
    /// Decides whether it is held, and which of its compute instances is.
    hold: u8,
}

fn layout_seed() -> impl Strategy<Value = LayoutSeed> {
    let instance = (prop::bool::weighted(0.35), any::<Index>(), any::<u8>()).prop_map(
        |(is_split, compute_layout, hold)| InstanceSeed {
            is_split,
            compute_layout,
            hold,
        },
    );
    (any::<Index>(), prop::collection::vec(instance, 7))
        .prop_map(|(places, instances)| LayoutSeed { places, instances })
}

fn random_layout(board: &Board, all: &[Places], seed: &LayoutSeed) -> Layout {
    let mut instances = Vec::new();
    for (place, seed) in seed.places.get(all).iter().zip(&seed.instances) {
        let slices = board.profile(&place.profile).unwrap().compute_slices;
        let compute = if seed.is_split {
            let compute_layouts = brute_force::all_compute_layouts(slices);
            seed.compute_layout.get(&compute_layouts).clone()
        } else {
            vec![ComputeInstance { start: 0, slices }]
        };
        instances.push(Instance {
            place: place.clone(),
            compute,
        });
    }
    instances.into()
}

fn random_gpu(board: &Board, all: &[Places], seed: &LayoutSeed) -> Gpu {
    let mut gpu = gpu_with(board, &random_layout(board, all, seed));
    for (instance, seed) in gpu.instances.iter_mut().zip(&seed.instances) {
        let compute_index = usize::from(seed.hold) % instance.compute.len().max(1);
        match (seed.hold, instance.compute.get_mut(compute_index)) {
            (..20, _) => instance.holds.push(Hold::Unknown {
                cause: "a test".into(),
            }),
            (..70, Some(compute)) => compute.holds.push(process()),
            _ => {}
        }
    }
    gpu
}

fn counts_of(layout: &Layout) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    for instance in layout.instances() {
        for compute in &instance.compute {
            *counts
                .entry(format!("{}c.{}", compute.slices, instance.place.profile))
                .or_default() += 1;
        }
    }
    counts
}

/// With `keeps_held`, the layout contains every held instance of the GPU. A completely random
/// layout almost never does.
fn random_wanted_layout(gpu: &Gpu, all: &[Places], seed: &LayoutSeed, keeps_held: bool) -> Layout {
    let keeps = |places: &&Places| {
        !keeps_held
            || gpu
                .instances
                .iter()
                .all(|live| !live.state().is_held() || places.contains(&live.place))
    };
    random_layout(
        gpu.board.as_ref().unwrap(),
        &all.iter().filter(keeps).cloned().collect::<Vec<_>>(),
        seed,
    )
}

/// Runs `check` on random cases for every board. `check` returns whether a plan was found, so that
/// the test fails if nearly all goals are refused, or nearly none.
fn on_every_board(seed: u8, check: impl Fn(&Gpu, &[Places], &Layout, &Profile) -> bool) {
    for (key, board) in boards() {
        let all = brute_force::all_places(&board);
        let planned = Cell::new(0);
        let config = Config {
            cases: CASES_PER_BOARD,
            failure_persistence: None,
            ..Config::default()
        };
        let mut runner = TestRunner::new_with_rng(
            config,
            TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
        );
        let result = runner.run(
            &(
                layout_seed(),
                layout_seed(),
                prop::bool::weighted(0.7),
                any::<Index>(),
            ),
            |(now, wanted, keeps_held, profile)| {
                let gpu = random_gpu(&board, &all, &now);
                let found = check(
                    &gpu,
                    &all,
                    &random_wanted_layout(&gpu, &all, &wanted, keeps_held),
                    profile.get(&board.profiles),
                );
                planned.set(planned.get() + u32::from(found));
                Ok(())
            },
        );
        result.unwrap_or_else(|failure| panic!("{key}: {failure}"));
        assert!(
            (10..=CASES_PER_BOARD - 10).contains(&planned.get()),
            "{key}: {} of the goals had a plan",
            planned.get()
        );
    }
}

/// Carries out the steps one by one, and asserts that each is legal, that none touches a hold, and
/// that they end in the promised layout.
fn assert_sound(gpu: &Gpu, plan: &GpuPlan) {
    let board = gpu.board.as_ref().unwrap();
    let mut instances = gpu.layout().instances().to_vec();
    for step in &plan.steps {
        let place = step.place().unwrap();
        let position = instances
            .iter()
            .position(|instance| instance.place == *place);
        match step {
            Step::Destroy { instance } => {
                assert_eq!(gpu.instance(place).unwrap().state(), State::Idle);
                assert_eq!(instances.remove(position.unwrap()), *instance);
            }
            Step::Create { instance } => instances.push(instance.clone()),
            Step::DestroyCompute { compute, .. } => {
                let live = gpu.instance(place).unwrap();
                assert!(
                    live.holds.is_empty() && live.compute_at(*compute).unwrap().holds.is_empty()
                );
                instances[position.unwrap()]
                    .compute
                    .retain(|other| other != compute);
            }
            Step::CreateCompute { compute, .. } => {
                assert!(gpu.instance(place).unwrap().holds.is_empty());
                instances[position.unwrap()].compute.push(*compute);
            }
            Step::SetMode { .. } | Step::CancelPendingMode { .. } => unreachable!(),
        }
        assert_eq!(
            rules::check(board, &instances.clone().into(), &gpu.instances),
            []
        );
    }
    assert_eq!(Layout::from(instances), plan.after.layout);
}

/// Asserts that releasing the named holds makes a plan possible, and that no smaller set of holds
/// does.
fn assert_smallest_blockers(gpu: &Gpu, refusal: &Problem, solvable: impl Fn(&Gpu) -> bool) {
    let holds = gpu.all_holds();
    let released = |goes: &dyn Fn(usize) -> bool| {
        let mut gpu = gpu.clone();
        for (_, at) in holds.iter().enumerate().filter(|(n, _)| goes(*n)) {
            let instance = gpu
                .instances
                .iter_mut()
                .find(|live| Some(&live.place) == at.place.as_ref())
                .unwrap();
            instance.holds.clear();
            for compute in instance.compute.iter_mut() {
                compute.holds.clear();
            }
        }
        gpu
    };
    assert_eq!(
        refusal.code == Code::Held,
        solvable(&released(&|_| true)),
        "{refusal}"
    );
    if refusal.code == Code::Held {
        assert!(solvable(&released(&|n| {
            refusal
                .blockers
                .iter()
                .any(|blocker| Some(&blocker.place) == holds[n].place.as_ref())
        })));
        for bits in (0u32..1 << holds.len())
            .filter(|bits| bits.count_ones() as usize + 1 == refusal.blockers.len())
        {
            assert!(!solvable(&released(&|n| bits >> n & 1 == 1)), "{refusal}");
        }
    }
}

fn check(gpu: &Gpu, all: &[Places], goal: Goal) -> Option<GpuPlan> {
    let expected = brute_force::least_change(gpu, all, &goal);
    let found = match plan(gpu, &goal.clone().into()) {
        Ok(found) => found,
        Err(refusal) => {
            assert_eq!(expected, None, "refused although a plan exists: {refusal}");
            assert_smallest_blockers(gpu, &refusal, |gpu| {
                brute_force::least_change(gpu, all, &goal).is_some()
            });
            return None;
        }
    };
    let destroyed = found
        .steps
        .iter()
        .filter(|step| matches!(step, Step::Destroy { .. }))
        .count();
    assert_eq!(Some((destroyed, found.steps.len())), expected);
    assert_sound(gpu, &found);

    let done = gpu_with(gpu.board.as_ref().unwrap(), &found.after.layout);
    let again = if matches!(goal, Goal::Request { .. }) {
        Goal::exactly(&found.after.layout)
    } else {
        goal
    };
    assert_eq!(plan(&done, &again.into()).unwrap().steps, []);
    Some(found)
}

#[test]
fn an_exact_layout_is_reached_with_the_least_change_in_any_order() {
    on_every_board(1, |gpu, all, wanted, _| {
        let Some(found) = check(gpu, all, Goal::exactly(wanted)) else {
            return false;
        };
        let backwards = wanted
            .instances()
            .iter()
            .rev()
            .map(|i| Wanted::new(i.place.clone(), Some(i.split().into_iter().rev().collect())));
        assert_eq!(
            plan(
                gpu,
                &Goal::Layout {
                    instances: backwards.collect()
                }
                .into()
            )
            .unwrap(),
            found
        );
        true
    });
}

#[test]
fn counts_are_met_with_the_least_change() {
    on_every_board(2, |gpu, all, wanted, extra| {
        let mut counts = counts_of(wanted);
        if extra.id == 14 {
            *counts.entry(format!("1c.{}", extra.name)).or_default() += 1;
        }
        let found = check(
            gpu,
            all,
            Goal::Counts {
                counts: counts.clone(),
            },
        );
        found
            .inspect(|found| assert_eq!(counts_of(&found.after.layout), counts))
            .is_some()
    });
}

#[test]
fn a_request_keeps_every_instance_and_adds_one() {
    on_every_board(3, |gpu, all, _, profile| {
        let Some(found) = check(
            gpu,
            all,
            Goal::Request {
                profile: profile.name.clone(),
                on_demand: false,
            },
        ) else {
            return false;
        };
        let mut expected = counts_of(&gpu.layout());
        *expected
            .entry(format!("{}c.{}", profile.compute_slices, profile.name))
            .or_default() += 1;
        assert_eq!(counts_of(&found.after.layout), expected);
        let granted = found.granted.unwrap();
        assert_eq!(
            (
                gpu.instance(&granted),
                found.after.layout.get(&granted).unwrap().split()
            ),
            (None, vec![profile.compute_slices])
        );
        true
    });
}

#[test]
fn an_on_demand_request_loses_the_least_room_then_destroys_the_fewest() {
    on_every_board(4, |gpu, all, _, profile| {
        let found = plan(gpu, &request(&profile.name, true)).ok();
        let rated = found.as_ref().map(|found| {
            assert_sound(gpu, found);
            let held = gpu
                .instances
                .iter()
                .filter(|live| live.state().is_held())
                .map(|live| live.place.clone());
            let lasting: Places = held.chain(found.granted.clone()).collect();
            let destroyed = found
                .steps
                .iter()
                .filter(|step| matches!(step, Step::Destroy { .. }))
                .count();
            (
                brute_force::room(gpu.board.as_ref().unwrap(), all, &lasting),
                destroyed,
            )
        });
        assert_eq!(rated, brute_force::best_on_demand(gpu, all, &profile.name));
        found.is_some()
    });
}
