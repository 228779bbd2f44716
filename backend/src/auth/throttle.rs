//! Rate limits on guessing. A try is charged before it is judged, so that many at once gain nothing, and is given
//! back if it was right.

use std::collections::HashMap;

use migdeck_shared::{Code, Problem, text};

use super::secret;

/// Past this many, nobody new is let in until some have recovered.
const MAX_KEYS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Address(Option<String>),
    /// Hashed, since people type passwords into the name's field.
    Name(String),
}

impl Key {
    pub fn name(name: &str) -> Self {
        Self::Name(secret::hash(&name.trim().to_lowercase()))
    }

    /// How many tries may fail in a row, and how long each takes to come back. Many people can share an address.
    fn allowance(&self) -> (u64, u64) {
        match self {
            Self::Address(_) => (20, 6_000),
            Self::Name(_) => (5, 60_000),
        }
    }
}

/// For each key, when it will have all its tries back.
#[derive(Default)]
pub struct Throttle(HashMap<Key, u64>);

impl Throttle {
    pub fn charge(&mut self, keys: &[Key], now_ms: u64) -> Result<(), Problem> {
        self.0.retain(|_, recovered_at| *recovered_at > now_ms);
        let wait = |key: &Key| {
            let (tries, each_ms) = key.allowance();
            let crowded = if self.0.len() >= MAX_KEYS { each_ms } else { 0 };
            self.0.get(key).map_or(crowded, |recovered_at| {
                recovered_at.saturating_sub(now_ms + (tries - 1) * each_ms)
            })
        };
        if let Some(wait_ms @ 1..) = keys.iter().map(wait).max() {
            let remedy = format!(
                "Try again in {}, or use a link from `migdeck login-link`.",
                text::duration(wait_ms.next_multiple_of(1000))
            );
            return Err(Problem::new(
                Code::TooMany,
                "Too many sign-ins have failed.",
                remedy,
            ));
        }
        keys.iter()
            .for_each(|key| *self.0.entry(key.clone()).or_insert(now_ms) += key.allowance().1);
        Ok(())
    }

    pub fn refund(&mut self, keys: &[Key]) {
        for key in keys {
            self.0.entry(key.clone()).and_modify(|recovered_at| {
                *recovered_at = recovered_at.saturating_sub(key.allowance().1)
            });
        }
    }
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
        let (mut throttle, address) = (Throttle::default(), [Key::Address(None)]);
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
