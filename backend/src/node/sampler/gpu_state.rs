//! The last known state of the GPU at one index, and how a new reading goes into it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::{Code, Gpu, GpuId, Problem, Xid};

use super::OpenSession;
use super::xids::ErrorLog;
use crate::clock::now_ms;
use crate::host::Freshness;
use crate::node::driver::{Card, DriverError, DriverResult, Event, code};
use crate::node::holds::HoldResolver;

/// A read that takes longer than this makes its GPU stale.
pub const SLOW_READ_THRESHOLD: Duration = Duration::from_secs(4);
/// A new session has no utilisation figure until its second sample, so the last one stands in for this long.
const UTILISATION_LASTS: Duration = Duration::from_secs(3);

const XID_STAYS_MS: u64 = 24 * 60 * 60 * 1000;
const MAX_XIDS: usize = 5;

pub struct GpuState {
    pub gpu: Gpu,
    pub read_at: Option<Instant>,
    utilisation_at: Instant,
    xids: Vec<Xid>,
    pub errors: ErrorLog,
    pub reading_since: Option<Instant>,
    /// Rises when the executor takes the GPU over, so that a read that began before then is thrown away.
    pub turn: u64,
    pub reader: Reader,
}

impl GpuState {
    pub fn new(node: &str, index: u32) -> Self {
        let id = GpuId {
            node: node.to_owned(),
            uuid: format!("unknown-{index}").into(),
            index,
            name: "Unidentified GPU".into(),
        };
        Self {
            gpu: Gpu {
                id,
                ..Gpu::default()
            },
            read_at: None,
            utilisation_at: Instant::now(),
            xids: Vec::new(),
            errors: ErrorLog::default(),
            reading_since: None,
            turn: 0,
            reader: Reader::default(),
        }
    }

    /// Whether there is something to say of this GPU yet, good or bad.
    pub fn is_known(&self) -> bool {
        self.read_at.is_some() || self.gpu.problem.is_some() || self.is_hanging()
    }

    fn is_hanging(&self) -> bool {
        self.reading_since
            .is_some_and(|since| since.elapsed() > SLOW_READ_THRESHOLD)
    }

    pub fn published(&self) -> Gpu {
        let mut gpu = Gpu {
            age_ms: self.read_at.map_or(0, |at| at.elapsed().as_millis() as u64),
            ..self.gpu.clone()
        };
        gpu.xids.extend(
            self.xids
                .iter()
                .filter(|xid| xid.at_ms + XID_STAYS_MS > now_ms())
                .cloned(),
        );
        if self.is_hanging() {
            let remedy = "A loaded GPU can be this slow. If it stays so, look for NVRM and Xid lines in the kernel log (dmesg).";
            gpu.problem = Some(Problem::new(
                Code::Timeout,
                "The GPU is not answering.",
                remedy,
            ));
        }
        gpu
    }

    pub fn hear(&mut self, events: &[Event]) {
        for event in events {
            let Event::Xid { code, instance } = *event else {
                continue;
            };
            let place = self
                .gpu
                .instances
                .iter()
                .find(|live| Some(live.id) == instance)
                .map(|live| live.place.clone());
            // A repeat takes the place of the earlier one. While sessions overlap, both hear the same event.
            self.xids
                .retain(|xid| (xid.code, &xid.place) != (code, &place));
            let xid = Xid {
                code,
                at_ms: now_ms(),
                place,
            };
            self.errors.add_xid(&self.gpu, &xid);
            self.xids.push(xid);
        }
        self.xids.drain(..self.xids.len().saturating_sub(MAX_XIDS));
    }

    /// The last picture stays, under the problem.
    pub fn fail(&mut self, problem: Problem) {
        self.gpu.problem = Some(problem);
    }

    pub fn take(&mut self, mut new: Gpu) {
        let same_gpu = self.read_at.is_some() && self.gpu.id.uuid == new.id.uuid;
        // Only a change counts, so that a person can lift the cordon while the driver still asks.
        if let Some(recovery) = new.recovery
            && new.recovery != self.gpu.recovery
        {
            self.errors.add_recovery(recovery);
        }
        self.gpu.recovery = new.recovery;
        if let Some(problem) = new
            .problem
            .as_ref()
            .filter(|problem| same_gpu && problem.code != Code::NoPrivilege)
        {
            return self.fail(problem.clone());
        }
        if new
            .instances
            .iter()
            .any(|instance| instance.utilisation_percent.is_some())
        {
            self.utilisation_at = Instant::now();
        }
        for instance in new.instances.iter_mut().filter(|_| same_gpu) {
            let before = self.gpu.instance(&instance.place);
            if !instance.state().is_held() {
                instance.idle_since_ms = before
                    .filter(|before| !before.state().is_held())
                    .map_or(Some(now_ms()), |before| before.idle_since_ms);
            }
            if self.utilisation_at.elapsed() < UTILISATION_LASTS {
                instance.utilisation_percent = instance
                    .utilisation_percent
                    .or(before.and_then(|before| before.utilisation_percent));
            }
        }
        (self.gpu, self.read_at) = (new, Some(Instant::now()));
    }
}

/// What one GPU's reads carry from each to the next. It travels to the reading thread and back.
#[derive(Default)]
pub struct Reader {
    card: Option<Card>,
    /// The session in which `card` was last confirmed.
    link: Option<Arc<OpenSession>>,
}

impl Reader {
    pub fn read(
        &mut self,
        link: &Arc<OpenSession>,
        index: u32,
        resolver: &HoldResolver,
        events: &mut Vec<Event>,
    ) -> DriverResult<Gpu> {
        // Taken at once: a GPU that keeps failing must not keep an old session open.
        let earlier = self.link.take();
        let is_confirmed = earlier
            .as_ref()
            .is_some_and(|earlier| Arc::ptr_eq(earlier, link));
        let answer = self.card_in(link, index, is_confirmed).and_then(|card| {
            let reading = card.sample(link.session.as_ref(), events)?;
            Ok(resolver.resolve(card, &reading, Freshness::Recent))
        });
        if !is_confirmed && let Some(earlier) = earlier {
            // The old session heard whatever came before the new one began to listen, such as the loss of the GPU.
            let heard = earlier.session.events(index).unwrap_or_default();
            events.extend(
                heard
                    .into_iter()
                    .filter(|event| *event != Event::MigChanged),
            );
        }
        if answer.is_ok() {
            self.link = Some(link.clone());
        }
        answer
    }

    fn card_in(
        &mut self,
        link: &OpenSession,
        index: u32,
        is_confirmed: bool,
    ) -> DriverResult<&mut Card> {
        let session = link.session.as_ref();
        if !is_confirmed {
            let identity = session.identify(index)?;
            let is_same = |card: &Card| {
                card.identity == identity
                    && card.driver_version == link.system.driver_version
                    && card.board.is_some()
            };
            if !self.card.as_ref().is_some_and(is_same) {
                self.card = Some(Card::new(session, &link.system, identity));
            }
        }
        self.card
            .as_mut()
            .ok_or_else(|| DriverError::nvml("reading the GPU", code::NOT_FOUND))
    }
}
