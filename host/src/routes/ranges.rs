//! The record of the pod ranges that each provider has routed, so that a route goes with its Node
//! even if no host saw that Node go.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ipnet::IpNet;
use ring::digest::{SHA256, digest};

use crate::intern::Text;
use crate::leader::Leader;

const SECTION: &str = "routed-ranges";

/// The start of the SHA-256 of each range, so that the largest cluster fits the ledger.
#[derive(Default, PartialEq)]
pub struct Ranges(BTreeSet<[u8; 6]>);

fn hash(range: &IpNet) -> [u8; 6] {
    let hash = digest(&SHA256, range.to_string().as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}

impl Ranges {
    pub fn recorded(leader: &Leader, plugin: &str) -> Self {
        let stored = leader.ledger.read::<BTreeMap<Text, String>>(SECTION).remove(plugin);
        let bytes = BASE64.decode(stored.unwrap_or_default()).unwrap_or_default();
        Self(bytes.as_chunks().0.iter().copied().collect())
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
        let encoded = BASE64.encode(self.0.iter().flatten().copied().collect::<Vec<_>>());
        let edit = |all: &mut BTreeMap<Text, String>| {
            all.retain(|name, _| plugins.get(name).is_some());
            all.insert(plugin.clone(), encoded.clone());
        };
        leader.ledger.update(&leader.term.client, SECTION, edit).await
    }
}
