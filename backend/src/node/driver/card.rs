//! A GPU's identity and its profile table, and reading the GPU with them.

use migdeck_shared::{Board, Mode};

use super::{DriverError, DriverResult, Event, Identity, Reading, Session, System, built_in, code};

/// What is kept about a GPU from one reading to the next. The profile table is read again only when
/// MIG mode has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub identity: Identity,
    pub driver_version: String,
    /// `None` if the GPU has no MIG, or its profiles could not be listed.
    pub board: Option<Board>,
    /// The mode in which `board` was listed.
    listed_in: Option<Mode>,
}

impl Card {
    /// This never fails, because a GPU whose profiles can't be listed is still worth showing. With
    /// MIG on, [`Card::read`] tries again and reports the failure.
    pub fn new(session: &dyn Session, system: &System, identity: Identity) -> Self {
        let mig = session.mig(identity.index).ok().flatten();
        let mut card = Self {
            identity,
            driver_version: system.driver_version.clone(),
            board: None,
            listed_in: None,
        };
        if let Err(error) = card.list_profiles(session, mig.map(|mig| mig.current)) {
            tracing::debug!(gpu = card.identity.index, %error, "The GPU has no profile table");
        }
        card
    }

    fn list_profiles(&mut self, session: &dyn Session, mode: Option<Mode>) -> DriverResult<()> {
        self.board = None;
        self.listed_in = mode;
        let corrected = match mode {
            Some(Mode::Off) => built_in::corrected_profiles(self.identity.pci_id),
            _ => None,
        };
        let profiles = match corrected {
            Some(profiles) => profiles,
            None => session.profiles(self.identity.index)?,
        };
        let board = Board::from_profiles(profiles)
            .ok_or_else(|| DriverError::nvml("listing profiles", code::NOT_SUPPORTED))?;
        self.board = Some(board);
        Ok(())
    }

    /// Finds a GPU by its UUID, starting at the index where it was last seen. NVML's own look-up by
    /// UUID is slow, and fails for every GPU when one is lost.
    pub fn find(session: &dyn Session, uuid: &str, last_index: u32) -> DriverResult<Option<Self>> {
        let system = session.system()?;
        let mut first_error = None;
        for index in (last_index..system.gpu_count).chain(0..last_index.min(system.gpu_count)) {
            match session.identify(index) {
                Ok(identity) if identity.uuid == uuid => {
                    return Ok(Some(Self::new(session, &system, identity)));
                }
                Ok(_) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        // The GPU that could not be identified may be the one that is wanted.
        match first_error {
            Some(error) => Err(error),
            None => Ok(None),
        }
    }

    pub fn read(&mut self, session: &dyn Session) -> DriverResult<Reading> {
        let reading = self.read_once(session)?;
        self.read_again_if_needed(session, reading)
    }

    /// Reads the GPU for the sampler. Its events are added to `events` even if the reading fails.
    pub fn sample(
        &mut self,
        session: &dyn Session,
        events: &mut Vec<Event>,
    ) -> DriverResult<Reading> {
        let (new_events, reading) = session.sample(self.identity.index, &self.profile_limits())?;
        events.extend(new_events);
        self.read_again_if_needed(session, reading?)
    }

    /// Repeats a reading that was made with an outdated profile table, or during another tool's
    /// change.
    fn read_again_if_needed(
        &mut self,
        session: &dyn Session,
        mut reading: Reading,
    ) -> DriverResult<Reading> {
        let mode = reading.mig.map(|mig| mig.current);
        let is_on = mode == Some(Mode::On);
        if mode != self.listed_in || (is_on && self.board.is_none()) {
            // Instances can be listed only by profile, and older drivers list profiles only while
            // MIG is on. So a failure matters only then.
            match self.list_profiles(session, mode) {
                Ok(()) if is_on => reading = self.read_once(session)?,
                Err(error) if is_on => {
                    reading.instances = Err(error);
                    return Ok(reading);
                }
                _ => {}
            }
        }
        // NVML has no transactions, so an instance can be destroyed while the list is being read.
        if let Err(error) = &reading.instances
            && (error.is(code::NOT_FOUND) || error.is(code::INVALID_ARGUMENT))
        {
            reading = self.read_once(session)?;
        }
        Ok(reading)
    }

    fn read_once(&self, session: &dyn Session) -> DriverResult<Reading> {
        session.read(self.identity.index, &self.profile_limits())
    }

    /// The id and the maximum count of each profile.
    fn profile_limits(&self) -> Vec<(u32, u8)> {
        self.board
            .iter()
            .flat_map(|board| &board.profiles)
            .map(|profile| (profile.id, profile.max_instances))
            .collect()
    }
}
