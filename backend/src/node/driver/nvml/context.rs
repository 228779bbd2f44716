//! Converts NVML's errors to a [`DriverError`] that says what was being done.

use std::error::Error;

use nvml_wrapper::error::NvmlError;

use super::ffi::RawResult;
use crate::node::driver::{DriverError, DriverResult, code};

pub trait Context<T> {
    /// `action` is a phrase such as "listing profiles".
    fn context(self, action: &str) -> DriverResult<T>;
}

impl<T> Context<T> for RawResult<T> {
    fn context(self, action: &str) -> DriverResult<T> {
        self.map_err(|code| DriverError::nvml(action, code))
    }
}

impl<T> Context<T> for Result<T, NvmlError> {
    fn context(self, action: &str) -> DriverResult<T> {
        self.map_err(|error| match error {
            NvmlError::LibloadingError(error) => DriverError::NoLibrary {
                cause: error.source().unwrap_or(&error).to_string(),
            },
            NvmlError::UnexpectedVariant(code) => DriverError::nvml(action, code),
            NvmlError::FailedToLoadSymbol(_) => DriverError::nvml(action, code::FUNCTION_NOT_FOUND),
            other => DriverError::nvml(action, other.into()),
        })
    }
}
