//! Lets nodes that join together learn each other's addresses before a shared prefix is cut.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use wasm_ccm_base::intern::Text;

/// The longest that one node's slow provider delays another node.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Arrivals {
    /// The Nodes of which no provider has spoken yet, and when they appeared.
    awaiting_lookup: BTreeMap<Text, Instant>,
    awaiting_in_order: BTreeSet<(Instant, Text)>,
    /// Each waits for the Nodes that had appeared when it first asked, so that a steady stream of
    /// joins cannot hold it for good.
    asked: BTreeMap<Text, Instant>,
    held: BTreeSet<(Instant, Text)>,
}

impl Arrivals {
    pub fn add(&mut self, name: &Text, now: Instant) {
        self.looked_up(name);
        self.awaiting_lookup.insert(name.clone(), now);
        self.awaiting_in_order.insert((now, name.clone()));
    }

    pub fn looked_up(&mut self, name: &Text) {
        if let Some(appeared) = self.awaiting_lookup.remove(name) {
            self.awaiting_in_order.remove(&(appeared, name.clone()));
        }
    }

    /// The Node has its ranges, or is gone.
    pub fn remove(&mut self, name: &Text) {
        self.looked_up(name);
        self.asked.remove(name);
    }

    /// Whether the Node must wait. If so, [`Self::release`] will name it.
    pub fn hold_back(&mut self, name: &Text, now: Instant) -> bool {
        let asked = *self.asked.entry(name.clone()).or_insert(now);
        let must_wait = self.oldest().is_some_and(|oldest| oldest <= asked);
        if must_wait {
            self.held.insert((asked, name.clone()));
        }
        must_wait
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.held.first().map(|(asked, _)| *asked + PATIENCE)
    }

    /// The Nodes that need wait no longer.
    pub fn release(&mut self, now: Instant) -> BTreeSet<Text> {
        // Once given up on, a Node delays nobody else.
        let longest_wait = self.held.first().map(|(asked, _)| *asked);
        while let Some(asked) = longest_wait.filter(|asked| *asked + PATIENCE <= now)
            && self.oldest().is_some_and(|oldest| oldest <= asked)
            && let Some((_, name)) = self.awaiting_in_order.pop_first()
        {
            self.awaiting_lookup.remove(&name);
        }
        let oldest = self.oldest();
        let mut released = BTreeSet::new();
        while self.held.first().is_some_and(|(asked, _)| oldest.is_none_or(|at| at > *asked)) {
            released.extend(self.held.pop_first().map(|(_, name)| name));
        }
        released
    }

    fn oldest(&self) -> Option<Instant> {
        self.awaiting_in_order.first().map(|(appeared, _)| *appeared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_waits_for_earlier_ones_but_not_for_later_ones_nor_for_long() {
        let (mut arrivals, start) = (Arrivals::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let [early, first, late, second] = ["early", "first", "late", "second"].map(Text::from);
        arrivals.add(&early, at(0));
        assert!(arrivals.hold_back(&first, at(10)));
        arrivals.add(&late, at(20));
        assert!(arrivals.release(at(30)).is_empty());

        arrivals.looked_up(&early);
        assert_eq!(arrivals.release(at(40)), [first.clone()].into());
        assert!(!arrivals.hold_back(&first, at(50)));

        assert!(arrivals.hold_back(&second, at(60)));
        assert_eq!(arrivals.next_expiry(), Some(at(2060)));
        assert_eq!(arrivals.release(at(2060)), [second].into());
        assert!(!arrivals.hold_back(&early, at(2070)));
    }
}
