//! The checks of instances, splits and the placement rules.

use migdeck_shared::{Code, Gpu, LiveInstance, Place, Problem, Profile, Step, planner, text};

use super::cases::Case;
use super::{CheckError, Checker, Question, board, ensure};
use crate::node::executor::stale;

/// A lease promises the memory of its profile, so an instance may report only a little less.
const MIN_MEMORY_PERCENT: u64 = 99;

impl Checker<'_, '_, '_> {
    /// Runs one case, whose changes the caller must undo. `empty` is the GPU without instances.
    pub(super) fn check_case(&mut self, case: &Case, empty: &Gpu) -> Result<(), CheckError> {
        match case {
            Case::Placement(place) => self.check_placement(place, empty),
            Case::Split(place, split) => self.check_split(place, split),
            Case::Fill { places, extra } => {
                for place in places {
                    self.create_whole(place)?;
                }
                match extra {
                    Some(extra) => self.expect_refusal(extra),
                    None => Ok(()),
                }
            }
            Case::Overlap { first, second } => {
                self.create_whole(first)?;
                self.expect_refusal(second)
            }
            Case::Engines { first, second } => {
                self.create_whole(first)?;
                let result = self.expect_refusal(second);
                let was_created = self.tested.gpu().instance(second).is_some();
                self.report
                    .observe(Question::EngineTotalsLimitLayouts, !was_created);
                result
            }
            Case::OpenSession(place) => self.check_open_session(place),
            Case::Jobs(places) => self.check_jobs(places),
        }
    }

    fn check_placement(&mut self, place: &Place, empty: &Gpu) -> Result<(), CheckError> {
        self.create_whole(place)?;
        let live = self.instance_at(place)?;
        self.observe_instance(&live);
        let profile = self.profile(place)?;
        check_matches_profile(&live, &profile)?;
        self.check_offered_splits(place, empty)
    }

    /// Checks that the instance at `place` can be split in every way that migdeck predicts.
    fn check_offered_splits(&mut self, place: &Place, empty: &Gpu) -> Result<(), CheckError> {
        let predicted = planner::full_splits(empty, place);
        let offered = planner::full_splits(self.tested.gpu(), place);
        let offers_more = offered
            .iter()
            .any(|split| planner::arrange(empty, place, split).is_none());
        self.report
            .observe_any(Question::OffersMoreSplitsThanAssumed, offers_more);
        let missing: Vec<String> = predicted
            .iter()
            .filter(|split| planner::arrange(self.tested.gpu(), place, split).is_none())
            .map(|split| text::split(split))
            .collect();
        ensure(missing.is_empty(), || {
            format!(
                "Its compute placements have no room for {}.",
                text::list(&missing, "or")
            )
        })
    }

    /// Records the id, the UUIDs and the compute profiles of a new instance in the report.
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
                .profile_by_uuid
                .entry(uuid)
                .or_insert_with(|| live.place.profile.clone());
            let is_repeat = *first_profile != live.place.profile;
            self.report
                .observe_any(Question::UuidRepeatsForAnotherProfile, is_repeat);
        }
        let Some(recorded) = &mut self.report.board else {
            return;
        };
        if let Some(reading) = self.tested.reading() {
            for instance in reading.instances.iter().flatten() {
                board::add_instance(recorded, instance);
            }
        }
        let differ = recorded.profiles.iter().any(has_differing_compute_profiles);
        self.report
            .observe(Question::ComputePlacementsDifferWithinProfile, differ);
    }

    /// The executor's read-back checks that each compute instance is at the placement it asked for.
    fn check_split(&mut self, place: &Place, split: &[u8]) -> Result<(), CheckError> {
        let created = self.create(place, split);
        self.report.observe_all(
            Question::ComputeInstanceTakesGivenPlacement,
            created.is_ok(),
        );
        created?;
        let live = self.instance_at(place)?;
        let found = live.geometry().split();
        ensure(found == split, || {
            format!("It reads back as {}.", text::split(&found))
        })?;
        ensure(
            live.compute.iter().all(|compute| compute.uuid.is_some()),
            || "A compute instance has no UUID.".into(),
        )
    }

    /// This only records what the driver does. migdeck reopens its sessions, so either answer is
    /// safe.
    fn check_open_session(&mut self, place: &Place) -> Result<(), CheckError> {
        let session = self.tested.open_second_session()?;
        let mut card = self.tested.card().clone();
        card.read(session.as_ref()).map_err(Problem::from)?;
        self.create_whole(place)?;
        let reading = card
            .read(session.as_ref())
            .and_then(|reading| reading.instances);
        let sees_it = reading.is_ok_and(|instances| instances.len() == 1);
        self.report
            .observe(Question::OpenSessionSeesNewInstance, sees_it);
        Ok(())
    }

    fn expect_refusal(&mut self, place: &Place) -> Result<(), CheckError> {
        match self.create_whole(place) {
            Err(problem) if problem.code == Code::DoesNotFit => Ok(()),
            Err(problem) => Err(problem.into()),
            Ok(()) => Err(CheckError::Surprise(format!(
                "The driver created {place}, which migdeck's rules forbid."
            ))),
        }
    }

    /// Creates an instance with one compute instance that fills it.
    pub(super) fn create_whole(&mut self, place: &Place) -> Result<(), Problem> {
        let whole = self.profile(place)?.compute_slices;
        self.create(place, &[whole])
    }

    fn create(&mut self, place: &Place, split: &[u8]) -> Result<(), Problem> {
        let instance = planner::arrange(self.tested.gpu(), place, split).ok_or_else(stale)?;
        self.tested.perform(Step::Create { instance })
    }

    /// The instance at `place`, as of the last reading.
    pub(super) fn instance_at(&self, place: &Place) -> Result<LiveInstance, Problem> {
        self.tested.gpu().instance(place).cloned().ok_or_else(stale)
    }

    fn profile(&self, place: &Place) -> Result<Profile, Problem> {
        let board = self.tested.gpu().board.as_ref();
        board
            .and_then(|board| board.profile(&place.profile))
            .cloned()
            .ok_or_else(stale)
    }
}

/// Checks that an instance that is not split has the SMs and the memory of its profile.
fn check_matches_profile(live: &LiveInstance, profile: &Profile) -> Result<(), CheckError> {
    let [compute] = &live.compute[..] else {
        return Err(CheckError::Surprise(format!(
            "It has {} compute instances, not one.",
            live.compute.len()
        )));
    };
    ensure(compute.uuid.is_some(), || {
        "It has no MIG device, and so no UUID.".into()
    })?;
    ensure(compute.sms == profile.sms, || {
        format!(
            "Its compute instance has {} SMs, and the profile has {}.",
            compute.sms, profile.sms
        )
    })?;
    if let Some(memory) = live.memory {
        let has_enough = memory.total_mib * 100 >= profile.memory_mib * MIN_MEMORY_PERCENT;
        ensure(has_enough, || {
            format!(
                "It has {} MiB, and the profile has {} MiB.",
                memory.total_mib, profile.memory_mib
            )
        })?;
    }
    Ok(())
}

/// Whether instances of this profile offer different compute profiles at different starts.
fn has_differing_compute_profiles(profile: &migdeck_sim::boards::Profile) -> bool {
    let mut lists = profile.compute_profiles.values();
    let first = lists.next();
    lists.any(|list| Some(list) != first)
}
