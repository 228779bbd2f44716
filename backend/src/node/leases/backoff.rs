//! How long to wait before something that was refused is tried again.

const MAX_DELAY_MS: u64 = 30_000;
const FIRST_DELAY_MS: u64 = 2_000;

/// The delay doubles with each earlier refusal, up to a limit.
pub(super) fn delay_ms(first_ms: u64, earlier_refusals: u32) -> u64 {
    first_ms
        .saturating_mul(2u64.saturating_pow(earlier_refusals))
        .min(MAX_DELAY_MS)
}

/// The refusals of one queued change. They are not stored, so a new daemon tries at once.
#[derive(Default)]
pub(super) struct Backoff {
    refusals: u32,
    retry_at_ms: u64,
}

impl Backoff {
    pub fn note_refusal(&mut self, now_ms: u64) {
        self.retry_at_ms = now_ms + delay_ms(FIRST_DELAY_MS, self.refusals);
        self.refusals = self.refusals.saturating_add(1);
    }

    pub fn is_waiting(&self, now_ms: u64) -> bool {
        now_ms < self.retry_at_ms
    }
}
