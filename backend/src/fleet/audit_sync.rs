//! Keeping in touch with a node: copying its audit entries, which also shows that it is alive.

use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, Snapshot};
use tokio::sync::Notify;

use super::{Fleet, NodeClient, Report};
use crate::clock::{self, now_ms};

const QUICKEST: Duration = Duration::from_millis(500);
/// A large fleet is asked less often. A change to a node has it asked at once.
const FOR_EACH_NODE: Duration = Duration::from_millis(10);
const PAGE: u32 = 100;
/// One missed answer may be a connection that had just been closed.
const MISSES_UNTIL_STALE: u32 = 2;

impl Fleet {
    pub(super) async fn follow(
        self: Arc<Self>,
        link: Arc<NodeClient>,
        wake: Arc<Notify>,
        must_ask: bool,
    ) {
        let (mut heard_at_ms, mut misses) = (None, 0);
        loop {
            let answer = self.visit(&link, must_ask).await;
            (heard_at_ms, misses) = if answer.is_ok() {
                (Some(now_ms()), 0)
            } else {
                (heard_at_ms, misses + 1)
            };
            let since = heard_at_ms
                .map(|at| format!(" It was last heard at {:.19}Z.", clock::utc(at)))
                .unwrap_or_default();
            let silence = answer
                .as_ref()
                .err()
                .filter(|_| misses >= MISSES_UNTIL_STALE)
                .map(|problem| format!("{problem}{since}"));
            let count = {
                let mut members = self.members.lock();
                if let Some(member) = members.get_mut(&link.name) {
                    let asked = answer.ok().flatten().or(member.asked.clone());
                    if (&member.silence, &member.asked) != (&silence, &asked) {
                        (member.silence, member.asked) = (silence, asked);
                        self.touch();
                    }
                }
                members.len() as u32
            };
            let _ = tokio::time::timeout(
                if misses == 1 {
                    QUICKEST
                } else {
                    QUICKEST.max(FOR_EACH_NODE * count)
                },
                wake.notified(),
            )
            .await;
        }
    }

    async fn visit(&self, link: &NodeClient, must_ask: bool) -> Result<Option<Report>, Problem> {
        let report = if must_ask {
            Some(Report::of(&link.get::<Snapshot>("state").await?))
        } else {
            None
        };
        let mut last = tokio::task::block_in_place(|| self.store.last_copied(&link.name))?
            .map(|origin| (origin.id, origin.hash));
        loop {
            // The last one comes again. If it is another one now, the node has a new store, which is read from its start.
            let AuditPage { mut entries, next } = link
                .get(&format!(
                    "audit?limit={PAGE}&after={}",
                    last.as_ref().map_or(0, |(id, _)| id - 1)
                ))
                .await?;
            if let Some((_, hash)) = last.take()
                && (entries.is_empty() || entries.remove(0).hash != hash)
            {
                continue;
            }
            last = entries.last().map(|entry| (entry.id, entry.hash.clone()));
            if last.is_some() {
                tokio::task::block_in_place(|| self.store.copy_entries(&link.name, entries))?;
            }
            if next.is_none() || last.is_none() {
                return Ok(report);
            }
        }
    }
}
