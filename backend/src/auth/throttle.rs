//! Rate limits on failed sign-ins. An attempt is charged before it is checked, so that parallel
//! attempts gain nothing. It is refunded if it succeeds.

use std::collections::HashMap;

use migdeck_shared::{Code, Problem, text};

use super::secret;

/// While this many keys are tracked, attempts with any other key are refused.
const MAX_KEYS: usize = 10_000;

/// Many people can share an address, so it gets more attempts than a name.
const ADDRESS_LIMIT: Limit = Limit {
    attempts: 20,
    refill_ms: 6_000,
};
const NAME_LIMIT: Limit = Limit {
    attempts: 5,
    refill_ms: 60_000,
};

struct Limit {
    /// How many attempts may fail in a row.
    attempts: u64,
    /// How long it takes to get one attempt back.
    refill_ms: u64,
}

/// What failed attempts are counted by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// `None` for the Unix socket.
    Address(Option<String>),
    /// A hash of the name, because people sometimes type their password into the name field.
    Name(String),
}

impl Key {
    pub fn name(name: &str) -> Self {
        Self::Name(secret::hash(&name.trim().to_lowercase()))
    }

    fn limit(&self) -> Limit {
        match self {
            Self::Address(_) => ADDRESS_LIMIT,
            Self::Name(_) => NAME_LIMIT,
        }
    }
}

#[derive(Default)]
pub struct Throttle {
    /// For each key, the time at which it will have all its attempts back.
    refilled_at_ms: HashMap<Key, u64>,
}

impl Throttle {
    /// Takes one attempt from each key. If a key has none left, it fails and takes nothing.
    pub fn charge(&mut self, keys: &[Key], now_ms: u64) -> Result<(), Problem> {
        self.refilled_at_ms.retain(|_, at_ms| *at_ms > now_ms);
        let waits_ms = keys.iter().map(|key| self.wait_ms(key, now_ms));
        let wait_ms = waits_ms.max().unwrap_or(0);
        if wait_ms > 0 {
            return Err(too_many_failures(wait_ms));
        }
        for key in keys {
            let at_ms = self.refilled_at_ms.entry(key.clone()).or_insert(now_ms);
            *at_ms += key.limit().refill_ms;
        }
        Ok(())
    }

    /// Gives one attempt back to each key.
    pub fn refund(&mut self, keys: &[Key]) {
        for key in keys {
            if let Some(at_ms) = self.refilled_at_ms.get_mut(key) {
                *at_ms = at_ms.saturating_sub(key.limit().refill_ms);
            }
        }
    }

    /// The time until the key has an attempt.
    fn wait_ms(&self, key: &Key, now_ms: u64) -> u64 {
        let limit = key.limit();
        match self.refilled_at_ms.get(key) {
            Some(at_ms) => at_ms.saturating_sub(now_ms + (limit.attempts - 1) * limit.refill_ms),
            None if self.refilled_at_ms.len() >= MAX_KEYS => limit.refill_ms,
            None => 0,
        }
    }
}

fn too_many_failures(wait_ms: u64) -> Problem {
    let wait = text::duration(wait_ms.next_multiple_of(1000));
    Problem::new(
        Code::TooMany,
        "Too many sign-ins have failed.",
        format!("Try again in {wait}, or use a link from `migdeck login-link`."),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_five_tries_from_anywhere_and_then_one_a_minute() {
        let mut throttle = Throttle::default();
        let mut guess = |name: &str, from: u64, now| {
            throttle
                .charge(
                    &[Key::name(name), Key::Address(Some(from.to_string()))],
                    now,
                )
                .is_ok()
        };
        assert_eq!((0..9).filter(|&from| guess("ana", from, 0)).count(), 5);
        assert_eq!(
            [
                guess(" ANA ", 0, 59_999),
                guess("ana", 0, 60_000),
                guess("ana", 0, 60_001)
            ],
            [false, true, false]
        );
        assert!(guess("bo", 0, 60_001));
    }

    #[test]
    fn an_address_gets_twenty_tries_and_right_ones_cost_nothing() {
        let mut throttle = Throttle::default();
        let address = [Key::Address(None)];
        for _ in 0..100 {
            throttle.charge(&address, 0).unwrap();
            throttle.refund(&address);
        }
        assert_eq!(
            (0..100)
                .filter(|_| throttle.charge(&address, 0).is_ok())
                .count(),
            20
        );
    }
}
