//! A handle is the ids of what it names, packed into a pointer. So a stale one names whatever has those ids now.

use migdeck_sim::code::{self, Code};
use migdeck_sim::{Call, Compute, Done, Gpu, Instance, Machine};

use crate::session;

#[derive(Clone, Copy)]
pub struct Handle {
    pub gpu: usize,
    pub instance: Option<u32>,
    pub compute: Option<u32>,
}

const MARK: usize = 0x5100_0000;
const NONE: usize = 0xFF;

impl Handle {
    pub fn of_gpu(gpu: usize) -> Self {
        Self {
            gpu,
            instance: None,
            compute: None,
        }
    }

    pub fn with_instance(self, id: u32) -> Self {
        Self {
            instance: Some(id),
            compute: None,
            ..self
        }
    }

    pub fn with_compute(self, id: u32) -> Self {
        Self {
            compute: Some(id),
            ..self
        }
    }

    pub fn pointer<T>(self) -> *mut T {
        let byte = |id: Option<u32>| id.map_or(NONE, |id| id as usize);
        std::ptr::without_provenance_mut(
            MARK | self.gpu << 16 | byte(self.instance) << 8 | byte(self.compute),
        )
    }

    pub fn from<T>(pointer: *mut T) -> Result<Self, Code> {
        let bits = pointer.addr();
        let id = |shift: usize| {
            Some(bits >> shift & 0xFF)
                .filter(|&byte| byte != NONE)
                .map(|byte| byte as u32)
        };
        let handle = Self {
            gpu: bits >> 16 & 0xFF,
            instance: id(8),
            compute: id(0),
        };
        if bits & !0xFF_FFFF == MARK {
            Ok(handle)
        } else {
            Err(code::INVALID_ARGUMENT)
        }
    }

    pub fn call(self, call: Call) -> Result<Done, Code> {
        session::client()?.call(self.gpu, call)
    }
}

/// What a handle names in the machine as it is now.
pub struct Named<'a> {
    pub handle: Handle,
    pub machine: &'a Machine,
    pub gpu: &'a Gpu,
}

impl<'a> Named<'a> {
    pub fn instance(&self) -> Result<&'a Instance, Code> {
        self.gpu
            .instance(self.handle.instance.ok_or(code::INVALID_ARGUMENT)?)
    }

    pub fn compute(&self) -> Result<&'a Compute, Code> {
        self.instance()?
            .compute(self.handle.compute.ok_or(code::INVALID_ARGUMENT)?)
    }

    /// A MIG device has the handle of its compute instance.
    pub fn is_mig_device(&self) -> bool {
        self.handle.compute.is_some()
    }
}

pub fn look_up<T, A>(
    pointer: *mut T,
    answer: impl FnOnce(Named<'_>) -> Result<A, Code>,
) -> Result<A, Code> {
    let handle = Handle::from(pointer)?;
    let machine = session::client()?.machine_for(handle.gpu)?;
    answer(Named {
        handle,
        machine: &machine,
        gpu: machine.gpu(handle.gpu)?,
    })
}
