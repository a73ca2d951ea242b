//! The record of the pod ranges that each provider has routed, so that a route goes with its Node
//! even if no host saw that Node go.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use wasm_ccm_base::intern::Text;
use wasm_ccm_kube::ledger::ShortHash;

use crate::leader::Leader;

const SECTION: &str = "routed-ranges";

#[derive(Default, PartialEq)]
pub struct Ranges(BTreeSet<ShortHash>);

fn hash(range: &IpNet) -> ShortHash {
    ShortHash::of(&range.to_string())
}

impl Ranges {
    pub fn recorded(leader: &Leader, plugin: &str) -> Self {
        let stored = leader.ledger.read::<BTreeMap<Text, String>>(SECTION).remove(plugin);
        Self(ShortHash::decode(&stored.unwrap_or_default()).into_iter().collect())
    }

    pub fn contains(&self, range: &IpNet) -> bool {
        self.0.contains(&hash(range))
    }

    pub fn insert(&mut self, range: &IpNet) {
        self.0.insert(hash(range));
    }

    pub async fn record(&self, leader: &Leader, plugin: &Text) -> anyhow::Result<()> {
        if *self == Self::recorded(leader, plugin) {
            return Ok(());
        }
        let plugins = leader.plugins.borrow().clone();
        let encoded = ShortHash::encode(self.0.iter().copied());
        let edit = |all: &mut BTreeMap<Text, String>| {
            all.retain(|name, _| plugins.get(name).is_some());
            all.insert(plugin.clone(), encoded.clone());
        };
        leader.ledger.update(&leader.term.client, SECTION, edit).await
    }
}
