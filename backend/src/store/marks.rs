//! The audit entries that the timeline of all GPUs marks.

use std::ops::Range;

use migdeck_shared::api::{AuditQuery, Entry, EntryKind, MarkKind, Outcome, Role, TimelineMark};
use migdeck_shared::{GpuUuid, Problem};

use super::{Store, audit, search};

/// For each search. If there are more, an even selection of them is marked.
const MAX_MARKS: usize = 300;
/// For each search. Older matches are not considered.
const MAX_MATCHES: usize = 200_000;

impl Store {
    /// The marks of a range, oldest first, each with its GPU.
    pub fn timeline_marks(
        &self,
        range: &Range<u64>,
    ) -> Result<Vec<(GpuUuid, TimelineMark)>, Problem> {
        self.read(|db| {
            let mut marks = Vec::new();
            for (kind, query) in searches(range) {
                let ids = search::Filter::new(&query, Role::Viewer)?.find(db, MAX_MATCHES)?;
                let stride = ids.len().div_ceil(MAX_MARKS).max(1);
                for &id in ids.iter().step_by(stride) {
                    let entry = audit::get(db, id)?;
                    marks.extend(entry.and_then(|entry| mark_of(entry, kind, stride > 1)));
                }
            }
            marks.sort_by_key(|(_, mark)| (mark.at_ms, mark.entry));
            marks.dedup_by_key(|(_, mark)| mark.entry);
            Ok(marks)
        })
    }
}

/// Each kind has a search of its own, so that the common ones can't crowd out the rare ones.
fn searches(range: &Range<u64>) -> [(MarkKind, AuditQuery); 7] {
    let in_range = || AuditQuery {
        from_ms: Some(range.start),
        to_ms: Some(range.end.saturating_add(1)),
        ..AuditQuery::default()
    };
    let with_outcome = |outcome| AuditQuery {
        outcome: Some(outcome),
        ..in_range()
    };
    let of_kind = |kind| AuditQuery {
        kind: Some(kind),
        ..in_range()
    };
    // The index has no term for a cordon, and entries of earlier releases have no field for it.
    let setting_with = |word: &str| AuditQuery {
        text: Some(word.into()),
        ..of_kind(EntryKind::Setting)
    };
    [
        (MarkKind::Change, with_outcome(Outcome::Applied)),
        (MarkKind::FailedChange, with_outcome(Outcome::RolledBack)),
        (MarkKind::FailedChange, with_outcome(Outcome::Partial)),
        (MarkKind::OutsideChange, of_kind(EntryKind::OutsideChange)),
        (MarkKind::Xid, of_kind(EntryKind::Xid)),
        (MarkKind::Cordon, setting_with("cordoned")),
        (MarkKind::Cordon, setting_with("uncordoned")),
    ]
}

fn mark_of(entry: Entry, kind: MarkKind, has_more: bool) -> Option<(GpuUuid, TimelineMark)> {
    let mark = TimelineMark {
        at_ms: entry.at_ms,
        entry: entry.id,
        // A change of mode that only waits for a reset has not failed.
        kind: if entry.is_pending() {
            MarkKind::Change
        } else {
            kind
        },
        actor: entry.actor.label(),
        summary: entry.summary,
        has_more,
    };
    Some((entry.gpu?.uuid, mark))
}
