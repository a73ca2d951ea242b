//! The difference between the members that a pool has and those that it should have.
//!
//! ```
//! use wasm_ccm_sdk::members::Diff;
//!
//! // The machine of w2 could not be looked up, which is no reason to cut its traffic.
//! let diff = Diff::new(&["w1", "w2", "w3"], &["w3", "w4"], |member| *member != "w2");
//! assert_eq!((diff.add, diff.remove), (vec![&"w4"], vec![&"w1"]));
//! assert!(!diff.add_first);
//! ```

use std::collections::BTreeSet;

/// What to change. Each list has the order of its input, without repeats.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff<'a, T> {
    /// Wanted and not present.
    pub add: Vec<&'a T>,
    /// Present, not wanted, and free to go.
    pub remove: Vec<&'a T>,
    /// Removing first makes room. But this is true if it would empty the pool and drop all traffic.
    pub add_first: bool,
}

impl<'a, T: Ord> Diff<'a, T> {
    /// An unwanted member stays unless `may_remove` says otherwise. A plugin that promises
    /// `keeps-backends` asks [`Node::may_leave`](crate::Node::may_leave) there.
    pub fn new(
        present: impl IntoIterator<Item = &'a T>,
        wanted: impl IntoIterator<Item = &'a T>,
        mut may_remove: impl FnMut(&T) -> bool,
    ) -> Self {
        let ((mut remove, present), (mut add, wanted)) = (distinct(present), distinct(wanted));
        add.retain(|member| !present.contains(member));
        remove.retain(|member| !wanted.contains(member) && may_remove(member));
        Self { add_first: remove.len() == present.len(), add, remove }
    }
}

fn distinct<'a, T: Ord>(items: impl IntoIterator<Item = &'a T>) -> (Vec<&'a T>, BTreeSet<&'a T>) {
    let mut set = BTreeSet::new();
    (items.into_iter().filter(|item| set.insert(*item)).collect(), set)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_leads_to_the_wanted_and_the_held_and_never_through_an_empty_pool() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut some = || (0..random.usize(..5)).map(|_| random.u8(..6)).collect::<Vec<_>>();
            let (present, wanted, held) = (some(), some(), some());
            let diff = Diff::new(&present, &wanted, |member| !held.contains(member));
            let mut pool: BTreeSet<&u8> = present.iter().collect();
            assert!(diff.remove.iter().all(|member| pool.remove(member)));
            assert_eq!(diff.add_first, pool.is_empty());
            assert!(diff.add.iter().all(|member| pool.insert(member)));
            let kept = present.iter().filter(|member| held.contains(member));
            assert_eq!(pool, wanted.iter().chain(kept).collect());
        }
    }
}
