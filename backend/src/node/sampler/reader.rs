//! Reading one GPU for a sample.

use std::sync::Arc;

use migdeck_shared::Gpu;

use super::OpenSession;
use crate::host::Freshness;
use crate::node::driver::{Card, DriverError, DriverResult, Event, code};
use crate::node::holds::HoldResolver;

/// What is kept from one read of a GPU to the next. It moves to the reading thread and back.
#[derive(Default)]
pub struct Reader {
    card: Option<Card>,
    /// The session in which `card` was last confirmed to be the GPU at this index.
    confirmed_in: Option<Arc<OpenSession>>,
}

impl Reader {
    /// The GPU's events are added to `events` even if the read fails.
    pub(super) fn read(
        &mut self,
        open: &Arc<OpenSession>,
        index: u32,
        resolver: &HoldResolver,
        events: &mut Vec<Event>,
    ) -> DriverResult<Gpu> {
        // It is taken first, so that a GPU that keeps failing doesn't keep an old session open.
        let earlier = self.confirmed_in.take();
        let is_confirmed = earlier
            .as_ref()
            .is_some_and(|earlier| Arc::ptr_eq(earlier, open));
        let result = self.card(open, index, is_confirmed).and_then(|card| {
            let reading = card.sample(open.session.as_ref(), events)?;
            Ok(resolver.resolve(card, &reading, Freshness::Recent))
        });
        if !is_confirmed && let Some(earlier) = earlier {
            // The old session has the events from before the new one began to listen, such as the
            // loss of the GPU.
            let missed = earlier.session.events(index).unwrap_or_default();
            events.extend(
                missed
                    .into_iter()
                    .filter(|event| *event != Event::MigChanged),
            );
        }
        if result.is_ok() {
            self.confirmed_in = Some(open.clone());
        }
        result
    }

    /// The card at `index`. Its profiles are read again only if the GPU or the driver is another
    /// one.
    fn card(
        &mut self,
        open: &OpenSession,
        index: u32,
        is_confirmed: bool,
    ) -> DriverResult<&mut Card> {
        let session = open.session.as_ref();
        if !is_confirmed {
            let identity = session.identify(index)?;
            let is_same = |card: &Card| {
                card.identity == identity
                    && card.driver_version == open.system.driver_version
                    && card.board.is_some()
            };
            if !self.card.as_ref().is_some_and(is_same) {
                self.card = Some(Card::new(session, &open.system, identity));
            }
        }
        self.card
            .as_mut()
            .ok_or_else(|| DriverError::nvml("reading the GPU", code::NOT_FOUND))
    }
}
