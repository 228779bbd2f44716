//! Stable sorting, for lists of a few thousand at most. The standard sorts cost the page 4 kB of code for each type.

use std::cmp::Ordering;

pub fn sort<T: Ord>(items: &mut [T]) {
    sort_by(items, T::cmp);
}

pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

pub fn sort_by<T>(items: &mut [T], order: impl Fn(&T, &T) -> Ordering) {
    for next in 1..items.len() {
        let place = items[..next].partition_point(|sorted| order(sorted, &items[next]).is_le());
        (place..next).rev().for_each(|at| items.swap(at, at + 1));
    }
}
