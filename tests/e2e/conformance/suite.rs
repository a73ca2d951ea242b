//! One story in which a provider meets its own cloud's faults, and a machine stops and is destroyed.
//!
//! The provider keeps its cache from scene to scene, as it does in a host: what it learned while the
//! cloud was well must not pass for evidence once it is not.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use wasm_ccm_contract::{FailureKind, Node, Power, Purpose, Query, Verdict};

use super::cloud::{Cloud, Fault, Trouble, VICTIM};
use super::provider::Provider;

/// Three pages of two.
pub const MACHINES: u8 = 5;
const PURPOSES: [Purpose; 2] = [Purpose::Describe, Purpose::Lifecycle];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Found,
    Paging,
    Denied,
    Throttled,
    Partial,
    Recovery,
    Stopped,
    Gone,
}

pub struct Violation {
    pub rule: Rule,
    detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// Every way in which the provider breaks a rule.
pub async fn run<C: Cloud>(provider: &Provider, cloud: &mut C) -> Vec<Violation> {
    for trouble in [Trouble::Denied, Trouble::Throttled, Trouble::Partial] {
        let is_covered = C::FAULTS.iter().any(|fault| fault.trouble == trouble);
        assert!(is_covered, "Cloud::FAULTS needs a fault of the kind {trouble:?}");
    }
    let (mut joining, mut joined) = (Vec::new(), Vec::new());
    for number in 1..=MACHINES {
        let mut node = node(number);
        let provider_id = Some(cloud.add(number, &mut node));
        joined.push(Node { provider_id, initialized: true, ..node.clone() });
        joining.push(node);
    }
    let mut story = Story { provider, cloud: &*cloud, joining, joined, violations: Vec::new() };
    story.all_are_found(Rule::Found, "at first").await;
    story.record_instance_ids().await;
    story.paging().await;
    for fault in C::FAULTS {
        story.under(fault).await;
    }
    story.stopped().await;
    story.gone().await;
    story.violations
}

struct Story<'a, C> {
    provider: &'a Provider,
    cloud: &'a C,
    /// Each machine's Node as it registers.
    joining: Vec<Node>,
    /// The same, once it has its provider ID.
    joined: Vec<Node>,
    violations: Vec<Violation>,
}

impl<C: Cloud> Story<'_, C> {
    async fn all_are_found(&mut self, rule: Rule, when: &str) {
        let (joining, joined) = (self.joining.clone(), self.joined.clone());
        self.are_found(rule, when, Purpose::Describe, &joining).await;
        for purpose in PURPOSES {
            self.are_found(rule, when, purpose, &joined).await;
        }
    }

    async fn are_found(&mut self, rule: Rule, when: &str, purpose: Purpose, nodes: &[Node]) {
        let verdicts = self.provider.ask_patiently(&query(purpose), nodes).await;
        let expected = format!("found and running {when} ({purpose:?})");
        for (node, verdict) in nodes.iter().zip(&verdicts) {
            let holds = self.power(node, verdict).is_some_and(|power| {
                power == Power::Running || (power == Power::Unknown && !C::SEES_POWER_AND_DELETION)
            });
            self.require(holds, rule, &expected, node, verdict);
        }
    }

    /// As the host does at first sight.
    async fn record_instance_ids(&mut self) {
        let verdicts = self.provider.ask(&query(Purpose::Describe), &self.joined).await;
        for (node, verdict) in self.joined.iter_mut().zip(verdicts) {
            if let Verdict::Found(instance) = verdict {
                node.instance_id = instance.instance_id;
            }
        }
    }

    async fn paging(&mut self) {
        self.cloud.force_paging();
        self.all_are_found(Rule::Paging, "on short pages").await;
        // A provider that reads each machine by itself has no list to page through.
        let lists = self.provider.batch_size() > 1;
        let paged = self.cloud.served_a_later_page();
        if paged != C::HAS_PAGES && (paged || lists) {
            let detail = format!("HAS_PAGES is {}, but served_a_later_page is {paged}", !paged);
            self.violations.push(Violation { rule: Rule::Paging, detail });
        }
    }

    async fn under(&mut self, fault: &Fault<C>) {
        let (rule, kind) = match fault.trouble {
            Trouble::Denied => (Rule::Denied, Some(FailureKind::Unauthorized)),
            Trouble::Throttled => (Rule::Throttled, Some(FailureKind::Throttled)),
            Trouble::Partial => (Rule::Partial, None),
        };
        let when = format!("under the fault {:?}", fault.name);
        (fault.inject)(self.cloud);
        // Another controller initialized these, so no instance ID was recorded.
        let inherited = self.joined.iter().map(|node| Node { instance_id: None, ..node.clone() });
        let stages = [self.joining.clone(), inherited.collect(), self.joined.clone()];
        for nodes in stages {
            // The Nodes that the host would delete are those that are not Ready.
            let nodes: Vec<_> =
                nodes.into_iter().map(|node| Node { ready: false, ..node }).collect();
            for purpose in PURPOSES {
                let verdicts = self.provider.ask(&query(purpose), &nodes).await;
                for (node, verdict) in nodes.iter().zip(&verdicts) {
                    if let (Some(kind), Purpose::Describe) = (kind, purpose) {
                        let holds = matches!(verdict, Verdict::Failed(it) if it.kind == kind);
                        self.require(holds, rule, &format!("{kind:?} {when}"), node, verdict);
                    } else {
                        let is_up =
                            self.power(node, verdict).is_some_and(|it| it != Power::Stopped);
                        let expected = format!("found or in doubt {when} ({purpose:?})");
                        self.require(is_up || is_doubt(verdict), rule, &expected, node, verdict);
                    }
                }
            }
        }
        self.cloud.heal();
        self.all_are_found(Rule::Recovery, &format!("after the fault {:?}", fault.name)).await;
    }

    async fn stopped(&mut self) {
        self.cloud.stop(VICTIM);
        let (node, verdict) = self.ask_about_victim().await;
        if C::SEES_POWER_AND_DELETION {
            let holds = self.power(&node, &verdict) == Some(Power::Stopped);
            self.require(holds, Rule::Stopped, "found and stopped", &node, &verdict);
        } else {
            self.require_silence(Rule::Stopped, &node, &verdict);
        }
    }

    async fn gone(&mut self) {
        self.cloud.destroy(VICTIM);
        let (node, verdict) = self.ask_about_victim().await;
        if C::SEES_POWER_AND_DELETION {
            self.require(matches!(verdict, Verdict::Gone(_)), Rule::Gone, "gone", &node, &verdict);
        } else {
            self.require_silence(Rule::Gone, &node, &verdict);
        }
        let others: Vec<_> =
            self.joined.iter().filter(|it| it.name != node.name).cloned().collect();
        self.are_found(Rule::Gone, "after another's deletion", Purpose::Lifecycle, &others).await;
    }

    async fn ask_about_victim(&self) -> (Node, Verdict) {
        let node = Node { ready: false, ..self.joined[usize::from(VICTIM) - 1].clone() };
        let (query, nodes) = (query(Purpose::Lifecycle), std::slice::from_ref(&node));
        let mut verdicts = match C::SEES_POWER_AND_DELETION {
            true => self.provider.ask_patiently(&query, nodes).await,
            false => self.provider.ask(&query, nodes).await,
        };
        (node, verdicts.remove(0))
    }

    /// `None` unless the verdict is this Node's own machine, and not evicted.
    fn power(&self, node: &Node, verdict: &Verdict) -> Option<Power> {
        let Verdict::Found(instance) = verdict else { return None };
        let id = self.joined.iter().find(|it| it.name == node.name)?.provider_id.as_ref()?;
        (instance.provider_id == *id && instance.evicted.is_none()).then_some(instance.power)
    }

    fn require_silence(&mut self, rule: Rule, node: &Node, verdict: &Verdict) {
        let holds = self.power(node, verdict) == Some(Power::Unknown) || is_doubt(verdict);
        self.require(holds, rule, "of unknown power or in doubt", node, verdict);
    }

    fn require(&mut self, holds: bool, rule: Rule, expected: &str, node: &Node, verdict: &Verdict) {
        if !holds {
            let (name, id) = (&node.name, node.provider_id.as_deref().unwrap_or("no provider ID"));
            let detail = format!("{name} ({id}) should be {expected}, but is {verdict:?}");
            self.violations.push(Violation { rule, detail });
        }
    }
}

/// Whether the host would delete nothing on this verdict, whatever the operator has opted into.
fn is_doubt(verdict: &Verdict) -> bool {
    match verdict {
        Verdict::Failed(_) => true,
        Verdict::Absent(absence) => !absence.complete,
        Verdict::Found(_) | Verdict::Gone(_) | Verdict::NotMine => false,
    }
}

fn query(purpose: Purpose) -> Query {
    Query { purpose, alone: true, max_age_ms: 0, options: Vec::new() }
}

pub fn node(number: u8) -> Node {
    const AGE_MS: u64 = 3_600_000;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock after 1970");
    Node {
        name: format!("w{number}"),
        uid: format!("uid-of-w{number}"),
        created_ms: now.as_millis() as u64 - AGE_MS,
        provider_id: None,
        instance_id: None,
        labels: Vec::new(),
        annotations: Vec::new(),
        taints: Vec::new(),
        addresses: Vec::new(),
        provided_ips: Vec::new(),
        pod_cidrs: Vec::new(),
        system_uuid: format!("7d444840-9dc0-41d1-b245-5ffdce74fad{number}"),
        os_image: "Debian GNU/Linux 12 (bookworm)".into(),
        ready: true,
        initialized: false,
        facts: Vec::new(),
    }
}
