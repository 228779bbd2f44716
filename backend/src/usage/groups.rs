//! The group under which a user's usage is counted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::capacity::Subject;

use crate::host::Host;
use crate::store::Store;

/// A directory server can be slow, so its answers are kept for this long.
const CACHE_TIME: Duration = Duration::from_secs(600);
/// Groups that grant access to something, and say nothing about whom a user works with.
const SYSTEM_GROUPS: [&str; 16] = [
    "adm", "admin", "audio", "cdrom", "dialout", "dip", "docker", "kvm", "libvirt", "lxd",
    "plugdev", "render", "sudo", "users", "video", "wheel",
];

pub struct Groups {
    host: Host,
    store: Arc<Store>,
    by_user: HashMap<String, Option<String>>,
    cached_at: Instant,
}

impl Groups {
    pub fn new(host: Host, store: Arc<Store>) -> Self {
        Self {
            host,
            store,
            by_user: HashMap::new(),
            cached_at: Instant::now(),
        }
    }

    pub(super) fn of(&mut self, user: &str) -> Option<String> {
        if self.cached_at.elapsed() > CACHE_TIME {
            self.by_user.clear();
            self.cached_at = Instant::now();
        }
        if let Some(group) = self.by_user.get(user) {
            return group.clone();
        }
        let group = self.look_up(user);
        self.by_user.insert(user.to_owned(), group.clone());
        group
    }

    /// The first of the account's groups that has a quota. Otherwise the first that is neither a
    /// system group nor the user's private one.
    fn look_up(&self, user: &str) -> Option<String> {
        // Someone who signs in as "Ana" has the account "ana".
        let account = self.host.account(user);
        let (_, _, groups) = account.or_else(|| self.host.account(&user.to_lowercase()))?;
        let ledger = self.store.ledger().unwrap_or_default();
        let has_quota = |name: &&String| {
            let name = name.to_string();
            ledger.quota_set_for(&Subject::Group { name }).is_some()
        };
        let is_team = |name: &&String| {
            !name.eq_ignore_ascii_case(user) && !SYSTEM_GROUPS.contains(&name.as_str())
        };
        let with_quota = groups.iter().find(has_quota);
        with_quota.or(groups.iter().find(is_team)).cloned()
    }
}
