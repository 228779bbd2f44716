//! What doesn't change about a GPU, and so is read once.

use migdeck_shared::{Board, Mode};

use super::{Answer, DriverError, Event, Identity, Reading, Session, System, code};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub identity: Identity,
    pub driver_version: String,
    pub board: Option<Board>,
}

impl Card {
    /// A GPU whose profiles can't be listed is still worth showing. [`Card::read`] says so when it matters.
    pub fn new(session: &dyn Session, system: &System, identity: Identity) -> Self {
        let board =
            session.profiles(identity.index).ok().and_then(|profiles| Board::new(profiles, &system.driver_version));
        Self { identity, driver_version: system.driver_version.clone(), board }
    }

    /// Looks at the index where the GPU was last seen, then at the others. NVML's own look-up by UUID is slow, and
    /// fails for every GPU when one is lost.
    pub fn find(session: &dyn Session, uuid: &str, last_index: u32) -> Answer<Option<Self>> {
        let system = session.system()?;
        let mut failure = None;
        for index in (last_index..system.gpu_count).chain(0..last_index.min(system.gpu_count)) {
            match session.identify(index) {
                Ok(identity) if identity.uuid == uuid => return Ok(Some(Self::new(session, &system, identity))),
                Ok(_) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    pub fn read(&mut self, session: &dyn Session) -> Answer<Reading> {
        let reading = self.read_once(session)?;
        self.complete(session, reading)
    }

    /// What has been heard goes into `events` even if the reading fails.
    pub fn sample(&mut self, session: &dyn Session, events: &mut Vec<Event>) -> Answer<Reading> {
        let (heard, reading) = session.sample(self.identity.index, &self.profiles())?;
        events.extend(heard);
        self.complete(session, reading?)
    }

    fn complete(&mut self, session: &dyn Session, mut reading: Reading) -> Answer<Reading> {
        if self.board.is_none() && reading.mig.is_some_and(|mig| mig.current == Mode::On) {
            // Older drivers list profiles only once MIG is on, and instances can only be listed by profile.
            let unlisted = || DriverError::nvml("listing profiles", code::NOT_SUPPORTED);
            match session
                .profiles(self.identity.index)
                .and_then(|profiles| Board::new(profiles, &self.driver_version).ok_or_else(unlisted))
            {
                Ok(board) => self.board = Some(board),
                Err(error) => return Ok(Reading { instances: Err(error), ..reading }),
            }
            reading = self.read_once(session)?;
        }
        // There are no transactions, so an instance can go while the list is being walked.
        if reading.instances.as_ref().is_err_and(|error| error.is(code::NOT_FOUND) || error.is(code::INVALID_ARGUMENT))
        {
            reading = self.read_once(session)?;
        }
        Ok(reading)
    }

    fn read_once(&self, session: &dyn Session) -> Answer<Reading> {
        session.read(self.identity.index, &self.profiles())
    }

    fn profiles(&self) -> Vec<(u32, u8)> {
        self.board.iter().flat_map(|board| &board.profiles).map(|profile| (profile.id, profile.max_instances)).collect()
    }
}
