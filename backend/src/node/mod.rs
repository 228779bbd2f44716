//! One machine: its driver, the holds on its GPUs, and the parts that read and change them.

pub mod driver;
mod event_recorder;
pub mod executor;
pub mod holds;
pub mod leases;
pub mod sampler;

pub use event_recorder::EventRecorder;
