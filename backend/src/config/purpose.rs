//! What a data directory is used for. Anyone can become the demo's admin, so a demo, real GPUs and
//! a hub never share a store.

use std::path::{Path, PathBuf};

use migdeck_shared::Problem;

use crate::store::Store;

const STORE_KEY: &str = "used for";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    RealGpus,
    Demo,
    Hub,
}

impl Purpose {
    /// This text is saved in the store, so it must not change.
    fn label(self) -> &'static str {
        match self {
            Self::RealGpus => "real GPUs",
            Self::Demo => "a demo",
            Self::Hub => "a hub",
        }
    }
}

/// Marks a new store with its purpose. Fails if it has another one.
pub fn claim(store: &Store, purpose: Purpose) -> Result<(), Problem> {
    let wanted = purpose.label();
    match store.fact(STORE_KEY)? {
        None => store.set_fact(STORE_KEY, wanted),
        Some(found) if found == wanted => Ok(()),
        Some(found) => Err(Problem::bad_request(
            format!(
                "{} is the store of {found}, not of {wanted}.",
                store.path().display()
            ),
            "Choose another --data-dir.",
        )),
    }
}

/// Where a demo keeps its simulated machine.
pub fn demo_machine_directory(data_dir: &Path) -> PathBuf {
    data_dir.join("simulated")
}
