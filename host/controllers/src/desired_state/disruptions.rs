//! Finds the disruptive part of an update, asks the guard, and takes out what must wait.

use std::collections::{BTreeMap, BTreeSet};

use wasm_ccm_base::intern::Text;
use wasm_ccm_kube::node::managed::Kind;
use wasm_ccm_kube::node::{Address, AddressKind, Node, keys};

use super::diff::Update;
use super::resolve::{Mode, Resolution};
use crate::guard::{Disruption, Guard, Scope};

/// What the guard made of one update.
#[derive(Default)]
pub struct Review {
    /// Whether the resolution has changed, so that the update must be made again.
    pub withheld: bool,
    /// Whether some of it only waits for the ledger.
    pub unstored: bool,
}

pub fn internal_ips(addresses: &[Address]) -> Vec<&Text> {
    let internal = addresses.iter().filter(|address| address.kind == AddressKind::InternalIP);
    internal.map(|address| &address.value).collect()
}

/// An added InternalIP counts as a change only if it becomes the first.
pub fn changes_internal_ip(before: &[Address], after: &[Address]) -> bool {
    let (before, after) = (internal_ips(before), internal_ips(after));
    !before.is_empty()
        && (before.first() != after.first() || before.iter().any(|ip| !after.contains(ip)))
}

/// By plugin. A joining Node runs no pods, so it cannot be disrupted.
pub fn find(
    node: &Node,
    resolution: &Resolution,
    update: &Update,
) -> BTreeMap<Text, BTreeSet<Disruption>> {
    let mut found = BTreeMap::<Text, BTreeSet<Disruption>>::new();
    if !node.is_initialized() {
        return found;
    }
    for ((kind, key), value) in &update.keys {
        let disruption = match (kind, value) {
            (Kind::Taint, Some(_)) => Disruption::AddTaint(key.clone()),
            (Kind::Taint, None) => Disruption::RemoveTaint(key.clone()),
            (Kind::Label, None) => Disruption::RemoveLabel(key.clone()),
            (Kind::Label, _) if *key == keys::EXCLUDE_FROM_BALANCERS => {
                Disruption::ExcludeFromBalancers
            }
            _ => continue,
        };
        if let Some(plugin) = resolution.author(*kind, key) {
            found.entry(plugin.clone()).or_default().insert(disruption);
        }
    }
    let moves = |after: &Vec<Address>| node.ready && changes_internal_ip(&node.addresses, after);
    if update.addresses.as_ref().is_some_and(moves) {
        let plugin = resolution.desired.addresses_by.clone();
        found.entry(plugin).or_default().insert(Disruption::ChangeInternalIp);
    }
    found
}

/// `is_edited` says whether an operator's edit explains what a plugin now wants.
pub fn review(
    guard: &Guard,
    node: &Node,
    resolution: &mut Resolution,
    update: &Update,
    is_edited: impl Fn(&Text) -> bool,
) -> Review {
    let mut found = find(node, resolution, update);
    // A plugin that cannot answer keeps its holds.
    for plugin in guard.marked_plugins() {
        if resolution.claim.is_some() && !resolution.silent.contains(&plugin) {
            let still_moves = resolution.desired.addresses.is_none()
                && guard.is_held(&plugin, node, &Disruption::ChangeInternalIp);
            let wanted = found.entry(plugin).or_default();
            wanted.extend(still_moves.then_some(Disruption::ChangeInternalIp));
        }
    }
    let mut review = Review::default();
    for (plugin, disruptions) in found {
        let is_edited = !disruptions.is_empty() && is_edited(&plugin);
        let wanted = disruptions.iter().map(|each| (each.clone(), is_edited)).collect();
        let ruling = guard.review(&plugin, node, Scope::Nodes, &wanted);
        review.unstored |= !ruling.unstored.is_empty();
        let barred = || ruling.held.iter().chain(&ruling.unstored);
        let waits = |each: &&Disruption| barred().any(|it| it == *each || replaces(it, each));
        for disruption in disruptions.iter().filter(waits) {
            review.withheld = true;
            withhold(node, resolution, disruption);
        }
    }
    review
}

/// A taint whose effect changes must not be gone while the new one is held.
fn replaces(new: &Disruption, old: &Disruption) -> bool {
    let key = |taint: &Text| taint.split(':').next().map(str::to_owned);
    matches!((new, old), (Disruption::AddTaint(a), Disruption::RemoveTaint(b)) if key(a) == key(b))
}

/// Replaces the held changes with the Node's present values.
fn withhold(node: &Node, Resolution { desired, record, .. }: &mut Resolution, what: &Disruption) {
    let (kind, key) = match what {
        Disruption::AddTaint(taint) | Disruption::RemoveTaint(taint) => {
            (Kind::Taint, taint.clone())
        }
        Disruption::RemoveLabel(key) => (Kind::Label, key.clone()),
        Disruption::ExcludeFromBalancers => (Kind::Label, keys::EXCLUDE_FROM_BALANCERS.into()),
        Disruption::ChangeInternalIp => return desired.addresses = None,
        Disruption::DeleteRoute | Disruption::LeaveBalancers => return,
    };
    match node.value(kind, &key).zip(record.owner(kind, &key)) {
        Some((value, owner)) => desired.want(kind, key, owner, value, Mode::Held),
        None => desired.keys.remove(&(kind, key)),
    };
}
