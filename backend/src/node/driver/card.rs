//! A GPU's identity and its profile table. The table is read again only when MIG mode has changed.

use migdeck_shared::{Board, Mode};

use super::{DriverError, DriverResult, Event, Identity, Reading, Session, System, built_in, code};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub identity: Identity,
    pub driver_version: String,
    pub board: Option<Board>,
    /// The mode in which `board` was listed.
    listed_in: Option<Mode>,
}

impl Card {
    /// A GPU whose profiles can't be listed is still worth showing. [`Card::read`] says so when it matters.
    pub fn new(session: &dyn Session, system: &System, identity: Identity) -> Self {
        let mig = session.mig(identity.index).ok().flatten();
        let mut card = Self {
            identity,
            driver_version: system.driver_version.clone(),
            board: None,
            listed_in: None,
        };
        let _ = card.list_profiles(session, mig.map(|mig| mig.current));
        card
    }

    fn list_profiles(&mut self, session: &dyn Session, mode: Option<Mode>) -> DriverResult<()> {
        self.board = None;
        self.listed_in = mode;
        let corrected = match mode {
            Some(Mode::Off) => built_in::table_for_mig_off(self.identity.pci_id),
            _ => None,
        };
        let profiles = match corrected {
            Some(profiles) => profiles,
            None => session.profiles(self.identity.index)?,
        };
        let board = Board::from_profiles(profiles);
        self.board =
            Some(board.ok_or_else(|| DriverError::nvml("listing profiles", code::NOT_SUPPORTED))?);
        Ok(())
    }

    /// Looks at the index where the GPU was last seen, then at the others. NVML's own look-up by UUID is slow, and
    /// fails for every GPU when one is lost.
    pub fn find(session: &dyn Session, uuid: &str, last_index: u32) -> DriverResult<Option<Self>> {
        let system = session.system()?;
        let mut failure = None;
        for index in (last_index..system.gpu_count).chain(0..last_index.min(system.gpu_count)) {
            match session.identify(index) {
                Ok(identity) if identity.uuid == uuid => {
                    return Ok(Some(Self::new(session, &system, identity)));
                }
                Ok(_) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    pub fn read(&mut self, session: &dyn Session) -> DriverResult<Reading> {
        let reading = self.read_once(session)?;
        self.complete(session, reading)
    }

    /// What has been heard goes into `events` even if the reading fails.
    pub fn sample(
        &mut self,
        session: &dyn Session,
        events: &mut Vec<Event>,
    ) -> DriverResult<Reading> {
        let (heard, reading) = session.sample(self.identity.index, &self.profiles())?;
        events.extend(heard);
        self.complete(session, reading?)
    }

    fn complete(&mut self, session: &dyn Session, mut reading: Reading) -> DriverResult<Reading> {
        let mode = reading.mig.map(|mig| mig.current);
        let is_on = mode == Some(Mode::On);
        if mode != self.listed_in || (is_on && self.board.is_none()) {
            let listed = self.list_profiles(session, mode);
            // Older drivers list profiles only once MIG is on, and instances can only be listed by profile.
            if is_on {
                if let Err(error) = listed {
                    return Ok(Reading {
                        instances: Err(error),
                        ..reading
                    });
                }
                reading = self.read_once(session)?;
            }
        }
        // There are no transactions, so an instance can go while the list is being walked.
        if reading
            .instances
            .as_ref()
            .is_err_and(|error| error.is(code::NOT_FOUND) || error.is(code::INVALID_ARGUMENT))
        {
            reading = self.read_once(session)?;
        }
        Ok(reading)
    }

    fn read_once(&self, session: &dyn Session) -> DriverResult<Reading> {
        session.read(self.identity.index, &self.profiles())
    }

    fn profiles(&self) -> Vec<(u32, u8)> {
        self.board
            .iter()
            .flat_map(|board| &board.profiles)
            .map(|profile| (profile.id, profile.max_instances))
            .collect()
    }
}
