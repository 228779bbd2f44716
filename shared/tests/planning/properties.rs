//! Seeded random GPUs and goals on every board, with the planner judged by the brute-force search
//! and by `check`.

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

/// Dice for one layout: which one, and for each instance its inside and its holds.
type Dice = (Index, Vec<(bool, Index, u8)>);

fn dice() -> impl Strategy<Value = Dice> {
    (
        any::<Index>(),
        prop::collection::vec((prop::bool::weighted(0.35), any::<Index>(), any::<u8>()), 7),
    )
}

fn roll_layout(board: &Board, all: &[Places], (which, insides): &Dice) -> Layout {
    let instance = |(place, (split, inside, _)): (&Place, &(bool, Index, u8))| {
        let slices = board.profile(&place.profile).unwrap().compute_slices;
        let compute = if *split {
            inside.get(&brute_force::all_insides(slices)).clone()
        } else {
            vec![ComputeInstance { start: 0, slices }]
        };
        Instance {
            place: place.clone(),
            compute,
        }
    };
    which.get(all).iter().zip(insides).map(instance).collect()
}

fn roll_gpu(board: &Board, all: &[Places], dice: &Dice) -> Gpu {
    let mut gpu = gpu_with(board, &roll_layout(board, all, dice));
    for (instance, (.., roll)) in gpu.instances.iter_mut().zip(&dice.1) {
        let which = usize::from(*roll) % instance.compute.len().max(1);
        match (roll, instance.compute.get_mut(which)) {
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

/// A layout near the GPU's own, since one chosen blindly almost never keeps the holds.
fn roll_wanted(gpu: &Gpu, all: &[Places], dice: &Dice, near: bool) -> Layout {
    let keeps = |places: &&Places| {
        !near
            || gpu
                .instances
                .iter()
                .all(|live| !live.state().is_held() || places.contains(&live.place))
    };
    roll_layout(
        gpu.board.as_ref().unwrap(),
        &all.iter().filter(keeps).cloned().collect::<Vec<_>>(),
        dice,
    )
}

/// Runs `judge` on every board. It says whether a plan was found, so that a test of refusals alone
/// can't pass.
fn on_every_board(seed: u8, judge: impl Fn(&Gpu, &[Places], &Layout, &Profile) -> bool) {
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
            &(dice(), dice(), prop::bool::weighted(0.7), any::<Index>()),
            |(now, wanted, near, profile)| {
                let gpu = roll_gpu(&board, &all, &now);
                let found = judge(
                    &gpu,
                    &all,
                    &roll_wanted(&gpu, &all, &wanted, near),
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

/// Carries the steps out one by one: each is legal where it stands, none touches a hold, and they
/// end as promised.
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

/// Without the named holds there is a plan, and there is none without any smaller set.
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
            instance
                .compute
                .iter_mut()
                .for_each(|compute| compute.holds.clear());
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

fn judge(gpu: &Gpu, all: &[Places], goal: Goal) -> Option<GpuPlan> {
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
        let Some(found) = judge(gpu, all, Goal::exactly(wanted)) else {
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
        let found = judge(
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
        let Some(found) = judge(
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
