//! One GPU under its lock, with a session of its own. Every changing call in migdeck is made here, each between a
//! fresh check and a read-back.

use std::time::Duration;

use migdeck_shared::{
    Code, ComputeInstance, Gpu, GpuId, LiveInstance, Mig, Mode, Place, Problem, text,
};

use super::lock::GpuLock;
use super::{Executor, checks, in_use};
use crate::host::Freshness;
use crate::node::driver::{
    Call, Card, ChangingSession, DriverError, DriverResult, Event, InstanceReading, InstanceRef,
    Reading, code,
};
use crate::node::holds::Clients;

/// How long a child that was stuck in a call gets to die before the GPU is given up on.
const CHILD_EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct LockedGpu<'a> {
    executor: &'a Executor,
    lock: &'a GpuLock,
    session: Box<dyn ChangingSession>,
    /// Set once the session has failed. A call may still be running in it.
    is_spent: bool,
    card: Card,
    /// The last reading that listed the instances.
    reading: Option<Reading>,
    /// As last read.
    pub gpu: Gpu,
    /// Whether any call has changed the GPU, or may have.
    pub touched: bool,
}

impl<'a> LockedGpu<'a> {
    pub fn open(executor: &'a Executor, lock: &'a GpuLock, id: &GpuId) -> Result<Self, Problem> {
        let session = executor.driver.open_changing(&lock.file)?;
        let card = super::find_card(session.as_ref(), id)?;
        let mut locked = Self {
            executor,
            lock,
            session,
            is_spent: false,
            card,
            reading: None,
            gpu: Gpu::default(),
            touched: false,
        };
        locked.read()?;
        Ok(locked)
    }

    pub fn read(&mut self) -> Result<(), Problem> {
        if self.is_spent {
            self.reopen()?;
        }
        let reading = self.card.read(self.session.as_ref());
        let reading = self.note(reading)?;
        let gpu = self
            .executor
            .resolver
            .resolve(&self.card, &reading, Freshness::Now);
        reading.instances.as_ref().map_err(DriverError::clone)?;
        self.reading = Some(reading);
        self.gpu = gpu;
        self.executor.observer.on_gpu_read(&self.gpu);
        Ok(())
    }

    fn reopen(&mut self) -> Result<(), Problem> {
        if !self.session.close(CHILD_EXIT_TIMEOUT) {
            let remedy = "The GPU stays locked until that call returns. If it never does, reboot.";
            return Err(Problem::new(
                Code::Timeout,
                "A call to the driver is stuck in the kernel.",
                remedy,
            ));
        }
        self.session = self.executor.driver.open_changing(&self.lock.file)?;
        self.card = super::find_card(self.session.as_ref(), &self.gpu.id)?;
        self.is_spent = false;
        Ok(())
    }

    fn note<T>(&mut self, answer: DriverResult<T>) -> DriverResult<T> {
        answer.inspect_err(|error| self.is_spent |= error.ends_session())
    }

    fn call(&mut self, call: &Call) -> DriverResult<()> {
        let answer = self.session.change(self.card.identity.index, call);
        tracing::debug!(
            gpu = self.card.identity.index,
            ?call,
            ?answer,
            "Driver call"
        );
        self.touched |= answer.as_ref().err().is_none_or(|error| {
            error.ends_session() || matches!(error, DriverError::ModeNotActive { .. })
        });
        self.note(answer)
    }

    /// Makes a call, and believes only the read-back.
    fn confirm(
        &mut self,
        call: &Call,
        has_worked: impl FnOnce(&Gpu) -> bool,
    ) -> Result<(), Problem> {
        self.call(call)?;
        self.read()?;
        if has_worked(&self.gpu) {
            Ok(())
        } else {
            Err(self.differs())
        }
    }

    pub fn differs(&self) -> Problem {
        Problem::new(
            Code::ReadBackDiffers,
            format!(
                "The driver reported success, but the GPU reads back as: {}.",
                self.gpu.shape()
            ),
            "Check whether another tool manages MIG on this machine, and plan again.",
        )
    }

    pub fn now_ms(&self) -> u64 {
        self.executor.clock.now_ms()
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    pub fn reading(&self) -> Option<&Reading> {
        self.reading.as_ref()
    }

    /// Since the last such call in this session.
    pub fn events(&self) -> DriverResult<Vec<Event>> {
        self.session.events(self.card.identity.index)
    }

    pub fn clients(&self) -> Clients<'_> {
        Clients {
            host: self.executor.host(),
            card: &self.card,
            gpu: &self.gpu,
        }
    }

    fn existing(&self, place: &Place) -> Result<(&InstanceReading, InstanceRef), Problem> {
        let id = self.gpu.instance(place).ok_or_else(checks::stale)?.id;
        let mut instances = self
            .reading
            .iter()
            .flat_map(|reading| reading.instances.iter().flatten());
        let found = instances
            .find(|found| found.id == id)
            .ok_or_else(checks::stale)?;
        Ok((
            found,
            InstanceRef {
                id,
                profile_id: found.profile_id,
                start: found.start,
            },
        ))
    }

    pub fn create_instance(&mut self, place: &Place) -> Result<(), Problem> {
        let profile = self
            .card
            .board
            .as_ref()
            .and_then(|board| board.profile(&place.profile))
            .ok_or_else(checks::stale)?;
        let call = Call::CreateInstance {
            profile_id: profile.id,
            start: place.start,
            size: profile.size,
        };
        self.confirm(&call, |gpu| gpu.instance(place).is_some())
    }

    /// `profile_id` brings back the very kind that an undone step destroyed.
    pub fn create_compute(
        &mut self,
        place: &Place,
        compute: ComputeInstance,
        profile_id: Option<u32>,
    ) -> Result<(), Problem> {
        let (found, instance) = self.existing(place)?;
        let kind = profile_id
            .and_then(|id| found.kind(id))
            .or(found.kind_for(compute.slices))
            .ok_or_else(|| self.no_such_split(place, &[compute.slices]))?;
        let profile = self
            .card
            .board
            .as_ref()
            .and_then(|board| board.profile(&place.profile));
        if profile.is_some_and(|profile| profile.compute_slices == compute.slices) {
            let call = Call::CreateFullCompute {
                instance,
                profile_id: kind.id,
            };
            let is_filled = |live: &LiveInstance| live.geometry().split() == [compute.slices];
            return self.confirm(&call, |gpu| gpu.instance(place).is_some_and(is_filled));
        }
        let call = Call::CreateCompute {
            instance,
            profile_id: kind.id,
            start: compute.start,
            size: kind.profile.size,
        };
        self.confirm(&call, |gpu| {
            gpu.instance(place)
                .is_some_and(|live| live.compute_at(compute).is_some())
        })
    }

    pub fn no_such_split(&self, place: &Place, split: &[u8]) -> Problem {
        let message = format!(
            "The driver offers no way to give {} {}.",
            place.profile,
            text::split(split)
        );
        Problem::new(
            Code::DoesNotFit,
            message,
            "Create the instance whole. The splits that the driver offers are shown once it exists.",
        )
    }

    /// Destroys an instance and what is in it. The whole instance is checked before each call.
    pub fn destroy_instance(&mut self, place: &Place) -> Result<(), Problem> {
        in_use::retry(|| self.try_to_destroy_instance(place))
    }

    fn try_to_destroy_instance(&mut self, place: &Place) -> Result<(), Problem> {
        self.read()?;
        loop {
            checks::instance_idle(&self.gpu, place)?;
            match self
                .gpu
                .instance(place)
                .and_then(|live| live.compute.last())
            {
                Some(last) => self.destroy_checked_compute(place, last.geometry)?,
                None => {
                    return self.confirm(&Call::DestroyInstance(self.existing(place)?.1), |gpu| {
                        gpu.instance(place).is_none()
                    });
                }
            }
        }
    }

    pub fn destroy_compute(
        &mut self,
        place: &Place,
        compute: ComputeInstance,
    ) -> Result<(), Problem> {
        in_use::retry(|| {
            self.read()?;
            checks::compute_idle(&self.gpu, place, compute)?;
            self.destroy_checked_compute(place, compute)
        })
    }

    fn destroy_checked_compute(
        &mut self,
        place: &Place,
        compute: ComputeInstance,
    ) -> Result<(), Problem> {
        let id = self
            .gpu
            .instance(place)
            .and_then(|live| live.compute_at(compute))
            .ok_or_else(checks::stale)?
            .id;
        let call = Call::DestroyCompute {
            instance: self.existing(place)?.1,
            id,
        };
        self.confirm(&call, |gpu| {
            gpu.instance(place)
                .is_none_or(|live| live.compute_at(compute).is_none())
        })
    }

    /// Changes the mode of an idle GPU. Setting the current mode again only disarms a pending one, so it needs no check.
    pub fn set_mode(&mut self, mode: Mode) -> Result<(), Problem> {
        // On Ampere this resets the GPU, which any attached client prevents, migdeck's own sampler too.
        let executor = self.executor;
        let _suspension = executor.observer.suspend_sampling(None);
        self.read()?;
        if self.gpu.mode() != Some(mode) {
            checks::nothing_held(&self.gpu)?;
        }
        let answer = self.call(&Call::SetMode(mode));
        // A reset ends the session's handles.
        self.is_spent = true;
        match answer {
            Ok(()) => {
                self.read()?;
                if self.gpu.mig == Some(Mig::settled(mode)) {
                    Ok(())
                } else {
                    Err(self.differs())
                }
            }
            Err(DriverError::ModeNotActive { status }) => {
                self.read()?;
                checks::nothing_held(&self.gpu)?;
                Err(self.why_pending(status))
            }
            Err(error) if error.is(code::NO_PERMISSION) => {
                Err(DriverError::no_privilege_for_mode())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Explains a mode that the driver has accepted only as the pending one, by the activation status that it gave.
    /// Behind a client that can be stopped, the change is a failure and is taken back. Otherwise it stays pending.
    fn why_pending(&self, status: u32) -> Problem {
        let is_in_use = status == code::IN_USE;
        if is_in_use && let Some(problem) = self.clients().blocking_mode() {
            return problem;
        }
        let can_reset = self.gpu.can_reset && status != code::RESET_REQUIRED;
        let Some(mut notice) = (Gpu {
            can_reset,
            ..self.gpu.clone()
        })
        .pending_notice() else {
            return self.differs();
        };
        if is_in_use {
            notice.message += " The driver says that another program has the GPU open, and migdeck can't see which.";
            notice.remedy = format!(
                "Stop that program and set the mode again. {}",
                notice.remedy
            );
        }
        notice
    }
}
