//! The driver of `--read-only`, which never opens a changing session.

use std::fs::File;

use super::{ChangingSession, Driver, DriverError, DriverResult, Session};

pub struct ReadOnly(pub Box<dyn Driver>);

impl Driver for ReadOnly {
    fn open(&self) -> DriverResult<Box<dyn Session>> {
        self.0.open()
    }

    fn open_changing(&self, _lock: &File) -> DriverResult<Box<dyn ChangingSession>> {
        Err(DriverError::ReadOnly)
    }

    fn is_read_only(&self) -> bool {
        true
    }
}
