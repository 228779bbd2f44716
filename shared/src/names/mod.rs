//! Parses what people and other tools write for a GPU, an instance, a profile, a MIG mode, a memory
//! size or a class list. The command line, the API and the page all use these parsers.

mod class_list;
mod gpu;
mod instance;
mod memory;
mod mode;
mod profile;
mod switch;
pub mod time;
mod uuid;

pub use class_list::parse_class_list;
pub use gpu::{find_gpu, find_gpus, identifies_one_gpu, is_all};
pub use instance::{NamedInstance, find_instances, parse_split};
pub use memory::{parse_memory, parse_quota, parse_size};
pub use mode::parse_mode;
pub(crate) use profile::nearest_profile;
pub use profile::{Name, Resolved, of_compute, profile_id, resolve};
pub use switch::parse_switch;

/// Messages and warnings quote at most this much of what a user wrote.
const MAX_QUOTED_CHARS: usize = 100;
