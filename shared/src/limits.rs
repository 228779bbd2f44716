//! The maximum length of each list that migdeck accepts as input.
//!
//! Every limit is far above any real use. The `check_limits` method of each input type enforces
//! them. Deserialisation does not, so stored data stays readable whatever its size.
//!
//! The doc comments of the limited fields repeat the numbers, for the OpenAPI description.

use crate::{Code, Problem};

/// GPUs in a plan request, a queued change, a checkpoint or a node's geometry.
pub const MAX_GPUS: usize = 256;
/// Instances in one layout.
pub const MAX_INSTANCES: usize = 64;
/// Compute instances in one instance.
pub const MAX_COMPUTE_INSTANCES: usize = 64;
/// Profiles in a goal that gives counts, or on one board.
pub const MAX_PROFILES: usize = 64;
/// Placements of one profile.
pub const MAX_PLACEMENTS: usize = 64;

/// Entries in one preset.
pub const MAX_PRESET_ENTRIES: usize = 64;
/// GPU indices in one entry of a preset.
pub const MAX_PRESET_GPUS: usize = 64;
/// Device filters in one entry of a preset.
pub const MAX_DEVICE_FILTERS: usize = 64;

/// Comma-separated terms in a label selector.
pub const MAX_SELECTOR_TERMS: usize = 64;
/// Values in one term of a label selector, such as `rack in (a,b)`.
pub const MAX_SELECTOR_VALUES: usize = 5000;
/// Words in a search of the fleet.
pub const MAX_SEARCH_WORDS: usize = 64;

/// Users in a class list or a lease request.
pub const MAX_USERS: usize = 512;

/// Measurements in one probe.
pub const MAX_MEASUREMENTS: usize = 1000;
/// Rates in one measurement.
pub const MAX_RATES: usize = 1000;
/// Notes in one probe.
pub const MAX_NOTES: usize = 1000;

/// Refuses a list that has more than `limit` items. `items` names them, as in "GPUs in a request".
pub fn check_length(items: &str, length: usize, limit: usize) -> Result<(), Problem> {
    if length <= limit {
        return Ok(());
    }
    Err(Problem::new(
        Code::BadRequest,
        format!("There are too many {items}: {length}, and the limit is {limit}."),
        format!("Give at most {limit}."),
    ))
}
