//! Whether a request's profile name may be matched loosely.

use super::Size;
use crate::names::{self, Resolved};
use crate::{Board, Gpu};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NameMatch {
    Exact,
    /// A name whose memory size differs by 1 GB matches too.
    Near,
}

impl NameMatch {
    /// If any GPU of the node has a profile of exactly this name, the user means that profile, even
    /// while none is free.
    pub fn for_size(size: &Size, gpus: &[Gpu]) -> Self {
        let Size::Profile(name) = size else {
            return Self::Exact;
        };
        let mut boards = gpus.iter().filter_map(|gpu| gpu.board.as_ref());
        if boards.any(|board| Self::Exact.resolve(board, name).is_some()) {
            Self::Exact
        } else {
            Self::Near
        }
    }

    pub fn resolve<'a>(self, board: &'a Board, name: &str) -> Option<Resolved<'a>> {
        let found = names::resolve(board, name).ok()?;
        (self == Self::Near || found.warning.is_none()).then_some(found)
    }
}
