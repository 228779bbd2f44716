//! What an audit entry says about its GPU, for the page, the CLI and the search index.

use super::{Entry, EntryKind};
use crate::text;

impl Entry {
    /// The profiles that the steps destroy and create, such as "2g.20gb → 2 × 1g.10gb".
    pub fn changed_profiles(&self) -> Option<String> {
        let (destroyed, created) = self.change.as_ref()?.plan.tally_destroyed_and_created();
        let sides: Vec<String> = destroyed.into_iter().chain(created).collect();
        (!sides.is_empty()).then(|| sides.join(" → "))
    }

    /// An outside change is noticed only afterwards, so a lack of holds then doesn't show that
    /// nothing was running.
    pub fn has_unknown_holds(&self) -> bool {
        let change = self.change.as_ref();
        self.kind == EntryKind::OutsideChange
            && change.is_some_and(|change| change.plan.holds.is_empty())
    }

    /// Whether its change of mode only waits for a reset or a reboot.
    pub fn is_pending(&self) -> bool {
        self.change
            .as_ref()
            .is_some_and(|change| change.is_pending())
    }

    /// When the entry's holds were seen.
    pub fn holds_at_ms(&self) -> u64 {
        self.holds_seen_at_ms.unwrap_or(self.at_ms)
    }

    /// Who acted and how: the role, the channel, the way of signing in and the address.
    pub fn describe_actor(&self) -> String {
        let actor = &self.actor;
        if self.kind == EntryKind::OutsideChange {
            return "Not known. migdeck noticed the change afterwards.".into();
        }
        let description = text::join_with_dots([
            Some(actor.label()),
            actor.method.map(|_| format!("role: {}", actor.role)),
            Some(format!("channel: {}", actor.channel.label())),
            actor
                .method
                .map(|method| format!("authenticated with {}", method.label())),
            actor.address.as_ref().map(|ip| format!("from {ip}")),
            actor.via.as_ref().map(|hub| format!("through {hub}")),
        ]);
        text::escape_unsafe(&description)
    }
}
