//! When the balancers hear of changes to Nodes. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_kube::node::Node;

use super::backends::{is_backend, machine};

/// The waits gather a burst into one sweep.
const FOR_MEMBERSHIP: Duration = Duration::from_secs(1);
const FOR_DETAILS: Duration = Duration::from_secs(10);
/// How many sweeps in a row one Node may cause before it has to wait longer.
const PROMPT_SWEEPS: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A Node that has not changed for this long starts afresh.
const CALM_AFTER: Duration = Duration::from_secs(300);

/// What two controllers can fight over. A fight over one does not slow the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Aspect {
    Exclusion,
    Details,
}

struct Streak {
    sweeps: u32,
    changed: Instant,
}

#[derive(Default)]
pub struct Sweeps {
    next: Option<Instant>,
    /// What the next sweep is for.
    causes: BTreeSet<(Text, Aspect)>,
    streaks: BTreeMap<(Text, Aspect), Streak>,
}

impl Sweeps {
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    /// Returns whether the change is any news to balancers.
    pub fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>, now: Instant) -> bool {
        let wait = match (old, new) {
            _ if !old.into_iter().chain(new).any(is_backend) => return false,
            (Some(old), Some(new)) if old.same_but_for_version(new) => return false,
            (Some(old), Some(new))
                if machine(old) == machine(new) && old.deleting == new.deleting =>
            {
                if is_backend(old) != is_backend(new) {
                    self.slowed(new, Aspect::Exclusion, FOR_MEMBERSHIP, now)
                } else if old.is_initialized() != new.is_initialized() {
                    FOR_MEMBERSHIP
                } else if old.labels != new.labels || old.addresses != new.addresses {
                    self.slowed(new, Aspect::Details, FOR_DETAILS, now)
                } else {
                    return false;
                }
            }
            _ => FOR_MEMBERSHIP,
        };
        self.next = Some(self.next.map_or(now + wait, |earlier| earlier.min(now + wait)));
        true
    }

    /// A Node that keeps changing waits four times as long after each sweep.
    fn slowed(&mut self, node: &Node, aspect: Aspect, wait: Duration, now: Instant) -> Duration {
        let cause = (node.name.clone(), aspect);
        self.causes.insert(cause.clone());
        let streak = self.streaks.entry(cause).or_insert(Streak { sweeps: 0, changed: now });
        if now - std::mem::replace(&mut streak.changed, now) > CALM_AFTER {
            streak.sweeps = 0;
        }
        let factor = 4_u32.saturating_pow((streak.sweeps + 1).saturating_sub(PROMPT_SWEEPS));
        wait.saturating_mul(factor).min(LONGEST_WAIT)
    }

    pub fn swept(&mut self, now: Instant) {
        self.next = None;
        let causes = std::mem::take(&mut self.causes);
        self.streaks.retain(|cause, streak| {
            streak.sweeps += u32::from(causes.contains(cause));
            now - streak.changed <= CALM_AFTER
        });
    }
}

#[cfg(test)]
mod tests {
    use wasm_ccm_kube::node::keys;

    use super::*;

    fn labelled(key: &str) -> Node {
        Node { labels: [(key, "true")].into_iter().collect(), ..Node::default() }
    }

    fn wait(sweeps: &mut Sweeps, new: &Node, now: Instant) -> Option<u64> {
        sweeps.node_changed(Some(&Node::default()), Some(new), now);
        sweeps.next().map(|at| (at - now).as_secs())
    }

    #[test]
    fn a_new_provider_id_is_news_and_readiness_is_not() {
        let seconds = |new: Node| wait(&mut Sweeps::default(), &new, Instant::now());
        assert_eq!(seconds(Node { provider_id: Some("a://1".into()), ..Node::default() }), Some(1));
        assert_eq!(seconds(Node { deleting: true, ..Node::default() }), Some(1));
        assert_eq!(seconds(labelled(keys::EXCLUDE_FROM_BALANCERS)), Some(1));
        assert_eq!(seconds(labelled("pool")), Some(10));
        assert_eq!(seconds(Node { ready: true, ..Node::default() }), None);
    }

    #[test]
    fn a_fight_over_a_label_causes_few_sweeps_and_slows_nothing_else() {
        for key in ["pool", keys::EXCLUDE_FROM_BALANCERS] {
            let (mut sweeps, start) = (Sweeps::default(), Instant::now());
            let mut at = Vec::new();
            for second in 0..7200 {
                let now = start + Duration::from_secs(second);
                if wait(&mut sweeps, &labelled(key), now) == Some(0) {
                    sweeps.swept(now);
                    at.push(second);
                }
            }
            let in_second_hour = at.iter().filter(|second| **second >= 3600).count();
            assert!(at.len() <= 20 && (5..=6).contains(&in_second_hour), "{at:?}");

            let now = start + Duration::from_secs(7200);
            let joined = Node { name: "w2".into(), ..Node::default() };
            sweeps.node_changed(None, Some(&joined), now);
            assert!(sweeps.next() <= Some(now + FOR_MEMBERSHIP));
            sweeps.swept(now);
            assert!(wait(&mut sweeps, &labelled(key), now + CALM_AFTER * 2) <= Some(10));
        }
    }
}
