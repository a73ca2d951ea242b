//! The record of the network in which each provider has made its routes.

use std::collections::BTreeMap;

use wasm_ccm_base::intern::Text;

use crate::leader::Leader;

const SECTION: &str = "routes";

type Networks = BTreeMap<Text, String>;

pub fn recorded(leader: &Leader, plugin: &str) -> Option<String> {
    leader.ledger.read::<Networks>(SECTION).remove(plugin)
}

pub async fn record(leader: &Leader, plugin: &Text, network: &str) -> anyhow::Result<()> {
    let plugins = leader.plugins.borrow().clone();
    let edit = |networks: &mut Networks| {
        networks.retain(|name, _| plugins.get(name).is_some());
        networks.insert(plugin.clone(), network.to_owned());
    };
    leader.ledger.update(&leader.term.client, SECTION, edit).await
}
