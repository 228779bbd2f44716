//! The checks of instances, splits and the placement rules.

use migdeck_shared::{Code, Gpu, LiveInstance, Place, Problem, Profile, Step, planner, text};

use super::cases::Case;
use super::{Question, Run, Stop, board, expect};

/// An instance may report a little less memory than its profile has. Leases promise the profile's.
const MIN_MEMORY_PERCENT: u64 = 99;

impl Run<'_, '_, '_> {
    /// The caller undoes whatever this leaves. `empty` is the GPU without instances.
    pub(super) fn check_case(&mut self, case: &Case, empty: &Gpu) -> Result<(), Stop> {
        match case {
            Case::Placement(place) => self.check_placement(place, empty),
            Case::Split(place, split) => self.check_split(place, split),
            Case::Fill { places, extra } => {
                places
                    .iter()
                    .try_for_each(|place| self.create_whole(place))?;
                extra
                    .iter()
                    .try_for_each(|extra| self.expect_refusal(extra))
            }
            Case::Overlap { first, second } => {
                self.create_whole(first)?;
                self.expect_refusal(second)
            }
            Case::Engines { first, second } => {
                self.create_whole(first)?;
                let result = self.expect_refusal(second);
                let was_created = self.trial.gpu().instance(second).is_some();
                self.report
                    .observations
                    .insert(Question::EngineTotalsLimitLayouts, !was_created);
                result
            }
            Case::OpenSession(place) => self.check_open_session(place),
            Case::Jobs(places) => self.check_jobs(places),
        }
    }

    fn check_placement(&mut self, place: &Place, empty: &Gpu) -> Result<(), Stop> {
        self.create_whole(place)?;
        let live = self.live(place)?;
        self.observe_instance(&live);
        let profile = self.profile(place)?;
        let [compute] = &live.compute[..] else {
            return Err(Stop::Surprise(format!(
                "It has {} compute instances, not one.",
                live.compute.len()
            )));
        };
        expect(compute.uuid.is_some(), || {
            "It has no MIG device, and so no UUID.".into()
        })?;
        expect(compute.sms == profile.sms, || {
            format!(
                "Its compute instance has {} SMs, and the profile has {}.",
                compute.sms, profile.sms
            )
        })?;
        if let Some(memory) = live.memory {
            expect(
                memory.total_mib * 100 >= profile.memory_mib * MIN_MEMORY_PERCENT,
                || {
                    format!(
                        "It has {} MiB, and the profile has {} MiB.",
                        memory.total_mib, profile.memory_mib
                    )
                },
            )?;
        }

        let predicted = planner::full_splits(empty, place);
        let offered = planner::full_splits(self.trial.gpu(), place);
        let offers_more = offered
            .iter()
            .any(|split| planner::arrange(empty, place, split).is_none());
        self.report
            .observe_ever(Question::OffersMoreSplitsThanAssumed, offers_more);
        let missing: Vec<String> = predicted
            .iter()
            .filter(|split| planner::arrange(self.trial.gpu(), place, split).is_none())
            .map(|split| text::split(split))
            .collect();
        expect(missing.is_empty(), || {
            format!(
                "Its compute placements have no room for {}.",
                text::list(&missing, "or")
            )
        })
    }

    fn observe_instance(&mut self, live: &LiveInstance) {
        self.report
            .instance_ids
            .insert(live.place.to_string(), live.id);
        for uuid in live
            .compute
            .iter()
            .filter_map(|compute| compute.uuid.clone())
        {
            let first_profile = self
                .uuids
                .entry(uuid)
                .or_insert_with(|| live.place.profile.clone());
            let is_repeat = *first_profile != live.place.profile;
            self.report
                .observe_ever(Question::UuidRepeatsForAnotherProfile, is_repeat);
        }
        let Some(recorded) = &mut self.report.board else {
            return;
        };
        for instance in self
            .trial
            .reading()
            .into_iter()
            .flat_map(|reading| reading.instances.iter().flatten())
        {
            board::add_instance(recorded, instance);
        }
        let differ = recorded.profiles.iter().any(|profile| {
            let mut lists = profile.compute_profiles.values();
            lists
                .next()
                .is_some_and(|first| lists.any(|other| other != first))
        });
        self.report
            .observations
            .insert(Question::ComputePlacementsDifferWithinProfile, differ);
    }

    /// The executor's read-back compares each compute instance with the placement that it asked for.
    fn check_split(&mut self, place: &Place, split: &[u8]) -> Result<(), Stop> {
        let created = self.create(place, split);
        let takes_placements = self
            .report
            .observations
            .entry(Question::ComputeInstanceTakesGivenPlacement);
        *takes_placements.or_insert(true) &= created.is_ok();
        created?;
        let live = self.live(place)?;
        let found = live.geometry().split();
        expect(found == split, || {
            format!("It reads back as {}.", text::split(&found))
        })?;
        expect(
            live.compute.iter().all(|compute| compute.uuid.is_some()),
            || "A compute instance has no UUID.".into(),
        )
    }

    /// migdeck reopens its sessions, so either answer is safe.
    fn check_open_session(&mut self, place: &Place) -> Result<(), Stop> {
        let session = self.trial.open_second_session()?;
        let mut card = self.trial.card().clone();
        card.read(session.as_ref()).map_err(Problem::from)?;
        self.create_whole(place)?;
        let reading = card
            .read(session.as_ref())
            .and_then(|reading| reading.instances);
        let sees_it = reading.is_ok_and(|instances| instances.len() == 1);
        self.report
            .observations
            .insert(Question::OpenSessionSeesNewInstance, sees_it);
        Ok(())
    }

    fn expect_refusal(&mut self, place: &Place) -> Result<(), Stop> {
        match self.create_whole(place) {
            Err(problem) if problem.code == Code::DoesNotFit => Ok(()),
            Err(problem) => Err(problem.into()),
            Ok(()) => Err(Stop::Surprise(format!(
                "The driver created {place}, which migdeck's rules forbid."
            ))),
        }
    }

    pub(super) fn create_whole(&mut self, place: &Place) -> Result<(), Problem> {
        let whole = self.profile(place)?.compute_slices;
        self.create(place, &[whole])
    }

    fn create(&mut self, place: &Place, split: &[u8]) -> Result<(), Problem> {
        let instance = planner::arrange(self.trial.gpu(), place, split)
            .ok_or_else(crate::node::executor::stale)?;
        self.trial.perform(Step::Create { instance })
    }

    pub(super) fn live(&self, place: &Place) -> Result<LiveInstance, Problem> {
        self.trial
            .gpu()
            .instance(place)
            .cloned()
            .ok_or_else(crate::node::executor::stale)
    }

    fn profile(&self, place: &Place) -> Result<Profile, Problem> {
        let board = self.trial.gpu().board.as_ref();
        board
            .and_then(|board| board.profile(&place.profile))
            .cloned()
            .ok_or_else(crate::node::executor::stale)
    }
}
