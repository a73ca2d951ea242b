//! Pod ranges for Nodes. The node controller owns an [`Ipam`] for the length of a term, shows it
//! every change, and sends what it adds to an [`Update`].

mod allocator;
mod arrivals;
mod monitor;
pub mod plan;
mod prefixes;
mod record;
pub(crate) mod source;
pub mod survey;
mod takeover;

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::settings::{AllocatorType, Controller, Settings};
use wasm_ccm_base::work_queue::sleep_until;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::node::managed::Kind;
use wasm_ccm_kube::watch::Change;
use wasm_ccm_plugins::checked::machine::PodOffer;

use self::allocator::{Allocator, Assignment, Refusal};
use self::arrivals::Arrivals;
use self::monitor::Monitor;
use self::plan::Plan;
use self::survey::Survey;
use crate::desired_state::Note;
use crate::desired_state::diff::Update;
use crate::desired_state::resolve::Resolution;
use crate::leader::Leader;

const SOURCE: &str = "node-ipam-controller";
/// A survey reads every Node, so a burst of joins shares one.
const SURVEY_GAP: Duration = Duration::from_secs(1);

pub struct Ipam {
    leader: Leader,
    allocator: Allocator,
    /// The plan, or why there is none. There is none while an earlier leader's write can land.
    plan: Option<Result<Plan, String>>,
    plans: mpsc::UnboundedReceiver<Result<Plan, String>>,
    arrivals: Arrivals,
    /// Nodes that wait for a plan or for room.
    waiting: BTreeSet<Text>,
    /// Nodes that the controller has seen in a version that has yet to reach [`Self::changed`].
    ahead: BTreeSet<Text>,
    monitor: Monitor,
    survey_at: Option<Instant>,
    _planner: AbortOnDropHandle<()>,
}

/// Why a Node gets no ranges now. It is woken when that may have changed.
enum Wait {
    Briefly,
    Because(String),
}

/// Whether ranges depend on what the providers say of each Node.
pub(crate) fn takes_offers(settings: &Settings) -> bool {
    settings.runs(Controller::Ipam) && settings.ipam.allocator == AllocatorType::Cloud
}

/// Gives the Nodes to look at again, once there are some. The caller must pass on the changes that
/// have arrived by then before it calls [`Ipam::complete`]. Safe to cancel.
pub async fn wakeups(ipam: Option<&mut Ipam>) -> BTreeSet<Text> {
    match ipam {
        Some(ipam) => ipam.wakeups().await,
        None => std::future::pending().await,
    }
}

/// A rebuilt machine may have another range than its Node, whose ranges cannot be changed.
fn mismatch(node: &Node, offers: &[PodOffer]) -> Option<Note> {
    record::ranges(node).into_iter().find_map(|range| {
        let mut offers = offers.iter().filter(|offer| prefixes::same_family(offer.cidr, range));
        let exact = offers.clone().find(|offer| offer.exact)?.cidr;
        if offers.any(|offer| offer.cidr.contains(&range)) {
            return None;
        }
        let message = format!(
            "its pod range {range} cannot be changed, but the cloud gives its machine {exact}; \
             delete the Node and restart its kubelet, so that it registers with that range"
        );
        Some(Note { reason: "CIDRMismatch", message })
    })
}

impl Ipam {
    /// None if this host assigns no ranges.
    pub fn start(leader: &Leader) -> Option<Self> {
        if !leader.settings.runs(Controller::Ipam) {
            return None;
        }
        let (sender, plans) = mpsc::unbounded_channel();
        let for_planner = leader.clone();
        let planner = tokio::spawn(async move {
            takeover::settle_earlier_writes(&for_planner, |why| _ = sender.send(Err(why))).await;
            source::follow(&for_planner, sender).await;
        });
        Some(Self {
            leader: leader.clone(),
            allocator: Allocator::default(),
            plan: None,
            plans,
            arrivals: Arrivals::default(),
            waiting: BTreeSet::new(),
            ahead: BTreeSet::new(),
            monitor: Monitor::default(),
            survey_at: None,
            _planner: AbortOnDropHandle::new(planner),
        })
    }

    /// Takes every change of the Node store, in order. Gives the Nodes to look at again.
    pub fn changed(&mut self, Change { old, new, .. }: &Change<Node>) -> BTreeSet<Text> {
        let before = old.as_ref().filter(|old| new.as_ref().is_some_and(|new| new.uid == old.uid));
        let mut made_room = false;
        let mut woken = BTreeSet::new();
        if let (Some(gone), None) = (old, before) {
            self.allocator.forget(&gone.name);
            self.arrivals.remove(&gone.name);
            self.waiting.remove(&gone.name);
            self.ahead.remove(&gone.name);
            made_room = true;
        }
        if let Some(new) = new {
            made_room |= self.allocator.observe(&new.name, record::observed(new));
            woken.extend(self.ahead.take(&new.name));
            if !new.pod_cidrs.is_empty() {
                self.waiting.remove(&new.name);
                self.arrivals.remove(&new.name);
            } else if before.is_none() && self.takes_offers() {
                self.arrivals.add(&new.name, Instant::now());
            }
        }
        if before.zip(new.as_ref()).is_none_or(|(before, new)| !record::same(before, new)) {
            self.survey_at.get_or_insert_with(|| Instant::now() + SURVEY_GAP);
        }
        if made_room {
            woken.append(&mut self.waiting);
        }
        woken
    }

    async fn wakeups(&mut self) -> BTreeSet<Text> {
        loop {
            let released = self.arrivals.release(Instant::now());
            if !released.is_empty() {
                return released;
            }
            tokio::select! {
                Some(plan) = self.plans.recv() => {
                    self.plan = Some(plan);
                    self.survey_at = Some(Instant::now());
                    return std::mem::take(&mut self.waiting);
                }
                () = sleep_until(self.survey_at) => self.survey(),
                () = sleep_until(self.arrivals.next_expiry()) => {}
            }
        }
    }

    /// Adds ranges to the update of a Node that has none, or else keeps the Node uninitialized.
    pub fn complete(
        &mut self,
        node: &Node,
        resolution: &Resolution,
        update: &mut Update,
    ) -> Option<Note> {
        if self.takes_offers() && !resolution.pending {
            self.arrivals.looked_up(&node.name);
        }
        if let Some(claim) = &resolution.claim {
            let addresses = claim.machine.all_addresses().filter_map(|one| one.address.ip());
            self.allocator.describe(&node.name, addresses.collect());
        }
        if !node.pod_cidrs.is_empty() {
            let offers = &resolution.claim.as_ref()?.machine.pod_offers;
            return if self.takes_offers() { mismatch(node, offers) } else { None };
        }
        // Writing addresses moves the version, and a range is reserved for one version.
        let outcome = match update.addresses {
            Some(_) => Err(Wait::Briefly),
            None => self.reserve(node, resolution),
        };
        match outcome {
            Ok(assignments) => {
                let annotation = (Kind::Annotation, record::POOLS_ANNOTATION.into());
                let plan = self.plan.as_ref().and_then(|plan| plan.as_ref().ok());
                update.keys.insert(
                    annotation,
                    plan.and_then(|plan| record::pool_list(&assignments, plan)),
                );
                update.pod_cidrs = Some(assignments.iter().map(|one| one.range).collect());
                None
            }
            Err(wait) => {
                if update.initializes {
                    *update = Update { addresses: update.addresses.take(), ..Update::default() };
                }
                match wait {
                    Wait::Briefly => None,
                    Wait::Because(message) => Some(Note { reason: "CIDRNotAvailable", message }),
                }
            }
        }
    }

    fn reserve(&mut self, node: &Node, resolution: &Resolution) -> Result<Vec<Assignment>, Wait> {
        let offers = self.offers(node, resolution)?;
        self.waiting.insert(node.name.clone());
        let plan = self.plan.as_ref().ok_or(Wait::Briefly)?;
        let plan = plan.as_ref().map_err(|problem| Wait::Because(problem.clone()))?;
        let pools = plan.pools_for(offers).map_err(|error| Wait::Because(error.to_string()))?;
        if offers.iter().any(|offer| !offer.exact)
            && self.arrivals.hold_back(&node.name, Instant::now())
        {
            return Err(Wait::Briefly);
        }
        match self.allocator.reserve(&node.name, &node.resource_version, &pools, &plan.services) {
            Ok(assignments) => {
                self.waiting.remove(&node.name);
                Ok(assignments)
            }
            Err(Refusal::Stale) => {
                self.ahead.insert(node.name.clone());
                Err(Wait::Briefly)
            }
            Err(refusal) => Err(Wait::Because(refusal.to_string())),
        }
    }

    /// Ranges can be written only once, so this waits until it is certain whether there are offers.
    fn offers<'a>(&self, node: &Node, resolution: &'a Resolution) -> Result<&'a [PodOffer], Wait> {
        let none_yet = |why: &str| Err(Wait::Because(format!("no pod range yet: {why}")));
        match &resolution.claim {
            _ if !self.takes_offers() && node.is_initialized() => Ok(&[]),
            // Once the lookup returns, the ranges go out in the write that initializes the Node.
            _ if resolution.pending => Err(Wait::Briefly),
            _ if !self.takes_offers() && self.initializes_later(resolution) => Err(Wait::Briefly),
            _ if !self.takes_offers() => Ok(&[]),
            Some(claim) if resolution.is_complete => Ok(&claim.machine.pod_offers),
            _ if !source::has_provider(&self.leader.plugins.borrow()) => {
                none_yet("CloudAllocator needs a provider, and there is none")
            }
            None if resolution.unclaimed && node.is_initialized() => Ok(&[]),
            _ => none_yet("CloudAllocator waits for the provider's account of this node"),
        }
    }

    /// Whether this host may still initialize the Node, but cannot now.
    fn initializes_later(&self, resolution: &Resolution) -> bool {
        self.leader.settings.runs(Controller::Node)
            && !(resolution.is_complete || resolution.unclaimed)
    }

    fn takes_offers(&self) -> bool {
        takes_offers(&self.leader.settings)
    }

    fn survey(&mut self) {
        self.survey_at = None;
        let Some(plan) = &self.plan else { return };
        let nodes = &self.leader.nodes;
        let survey = Survey::new(&nodes.list(), plan.as_ref().unwrap_or(&Plan::default()));
        for anomaly in self.monitor.publish(survey) {
            let (Some(node), reason) = (nodes.get(&anomaly.node), anomaly.kind.into()) else {
                continue;
            };
            tracing::warn!(node = %node.name, reason, "{}", anomaly.message);
            self.leader.term.events.warning(SOURCE, &node.reference(), reason, &anomaly.message);
        }
    }
}
