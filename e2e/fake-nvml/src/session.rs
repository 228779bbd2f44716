//! Init, shutdown and the system queries.

use std::ffi::{c_char, c_int, c_uint};
use std::path::PathBuf;
use std::sync::Arc;

use migdeck_sim::code::{self, Code};
use migdeck_sim::{Client, DIRECTORY_VARIABLE, Simulator};
use parking_lot::Mutex;

use crate::out::{put, put_text};

/// Inits are counted per process, and only the last shutdown lets go.
static SESSION: Mutex<Option<(usize, Arc<Client>)>> = Mutex::new(None);

pub fn client() -> Result<Arc<Client>, Code> {
    SESSION
        .lock()
        .as_ref()
        .map(|(_, client)| client.clone())
        .ok_or(code::UNINITIALIZED)
}

fn init() -> Result<(), Code> {
    let mut session = SESSION.lock();
    if let Some((count, _)) = session.as_mut() {
        *count += 1;
        return Ok(());
    }
    let directory = std::env::var_os(DIRECTORY_VARIABLE)
        .map(PathBuf::from)
        .ok_or(code::DRIVER_NOT_LOADED)?;
    *session = Some((
        1,
        Arc::new(
            Simulator::open(&directory)
                .or(Err(code::DRIVER_NOT_LOADED))?
                .attach()?,
        ),
    ));
    Ok(())
}

export! {
    fn nvmlInit_v2() {
        init()
    }

    fn nvmlInitWithFlags(_flags: c_uint) {
        init()
    }

    fn nvmlShutdown() {
        let mut session = SESSION.lock();
        let (count, client) = session.take().ok_or(code::UNINITIALIZED)?;
        *session = (count > 1).then(|| (count - 1, client));
        Ok(())
    }

    fn nvmlSystemGetDriverVersion(buffer: *mut c_char, length: c_uint) {
        put_text(buffer, length, &client()?.machine()?.driver_version)
    }

    // The suffix is how migdeck knows to say "Simulated".
    fn nvmlSystemGetNVMLVersion(buffer: *mut c_char, length: c_uint) {
        put_text(buffer, length, &format!("13.{}-simulated", client()?.machine()?.driver_version))
    }

    fn nvmlSystemGetCudaDriverVersion_v2(version: *mut c_int) {
        put(version, 13_000)
    }

    fn nvmlDeviceGetCount_v2(count: *mut c_uint) {
        put(count, client()?.machine()?.gpus.len() as c_uint)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlErrorString(_code: Code) -> *const c_char {
    c"An error of the simulated driver".as_ptr()
}
