//! `migdeck new-store`.

use migdeck_shared::Problem;

use crate::store::Store;

pub fn run(store: &Store, _as_json: bool) -> Result<(), Problem> {
    store.check()
}
