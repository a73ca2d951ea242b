//! A controller's list of objects to look at: now, when there is time, or later.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokio::time::Instant;

/// Each key is due at most once, and has at most one timer: its earliest.
pub struct WorkQueue<K> {
    urgent: VecDeque<K>,
    background: VecDeque<K>,
    /// Whether each due key is urgent. Queue entries that disagree with this are skipped.
    due: BTreeMap<K, bool>,
    timers: BTreeSet<(Instant, K)>,
    timer_of: BTreeMap<K, Instant>,
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let (urgent, background, due, timers, timer_of) = Default::default();
        Self { urgent, background, due, timers, timer_of }
    }
}

impl<K: Ord + Clone> WorkQueue<K> {
    /// Makes `key` due. Returns false if it already was.
    pub fn push(&mut self, key: K, urgent: bool) -> bool {
        let was = self.due.get(&key).copied();
        if was.is_none_or(|was_urgent| urgent && !was_urgent) {
            self.due.insert(key.clone(), urgent);
            if urgent { &mut self.urgent } else { &mut self.background }.push_back(key);
        }
        was.is_none()
    }

    /// The next due key, urgent ones first; others only if `background` is allowed.
    pub fn pop(&mut self, background: bool) -> Option<K> {
        loop {
            let (key, urgent) = match self.urgent.pop_front() {
                Some(key) => (key, true),
                None if background => (self.background.pop_front()?, false),
                None => return None,
            };
            if self.due.get(&key) == Some(&urgent) {
                self.due.remove(&key);
                return Some(key);
            }
        }
    }

    /// How many keys are due.
    pub fn depth(&self) -> usize {
        self.due.len()
    }

    pub fn set_timer(&mut self, key: K, at: Instant) {
        if self.timer_of.get(&key).is_none_or(|earlier| at < *earlier) {
            if let Some(later) = self.timer_of.insert(key.clone(), at) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((at, key));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// A key whose timer has run out. The caller pushes it with the urgency that it now has.
    pub fn pop_timer(&mut self, now: Instant) -> Option<K> {
        self.next_timer().filter(|at| *at <= now)?;
        let (_, key) = self.timers.pop_first()?;
        self.timer_of.remove(&key);
        Some(key)
    }
}

/// Sleeps until `at`, or for ever.
pub async fn sleep_until(at: Option<Instant>) {
    match at {
        Some(at) => tokio::time::sleep_until(at).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_urgent_key_goes_ahead_of_a_sweep_and_comes_up_once() {
        let mut work_queue = WorkQueue::default();
        for (key, urgent) in [("a", false), ("b", false), ("b", true), ("b", false), ("a", false)] {
            work_queue.push(key, urgent);
        }
        assert_eq!([work_queue.pop(false), work_queue.pop(false)], [Some("b"), None]);
        assert_eq!([work_queue.pop(true), work_queue.pop(true)], [Some("a"), None]);
    }

    #[test]
    fn the_earliest_timer_counts() {
        let (mut work_queue, now) = (WorkQueue::default(), Instant::now());
        let after = |seconds| now + Duration::from_secs(seconds);
        [5, 2, 9].into_iter().for_each(|seconds| work_queue.set_timer("a", after(seconds)));
        assert_eq!(
            [work_queue.pop_timer(after(1)), work_queue.pop_timer(after(2))],
            [None, Some("a")]
        );
        assert_eq!(work_queue.next_timer(), None);
    }
}
