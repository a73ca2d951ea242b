//! An explanation from what the leader has left in the cluster, for a user who may only read.

use std::collections::BTreeMap;

use anyhow::anyhow;
use k8s_openapi::api::core::v1::Event;
use kube::api::{Api, ListParams};
use wasm_ccm_config::grant::Role;
use wasm_ccm_controllers::desired_state::resolve::Desired;
use wasm_ccm_controllers::guard::requests;
use wasm_ccm_kube::client;
use wasm_ccm_kube::ledger::Ledger;
use wasm_ccm_kube::node::Node;
use wasm_ccm_rollout::saved::Status;

use super::{Explanation, owners};

/// Only the Node itself must be readable.
pub async fn explain(
    client: &kube::Client,
    name: &str,
    statuses: &BTreeMap<String, Status>,
    ledgers: &[Ledger],
) -> anyhow::Result<Explanation> {
    let request = http::Request::get(format!("/api/v1/nodes/{name}")).body(Vec::new())?;
    let node: Node = client.request(request).await.map_err(|it| anyhow!(client::describe(&it)))?;
    let managed = node.managed();
    let with = |role| statuses.values().filter(move |status| status.roles.contains(&role));
    let recorded =
        |role| with(role).find(|status| managed.plugins.contains_key(status.name.as_str()));
    let only = node.is_initialized() && with(Role::Instances).count() == 1;
    let provider = if only { with(Role::Instances).next() } else { recorded(Role::Instances) };
    let provider = provider.map(|status| status.name.clone());
    let lifecycle_provider = recorded(Role::Lifecycle).map(|status| status.name.clone());

    let on_node = ListParams::default().fields(&format!("involvedObject.uid={}", node.uid));
    let events = Api::<Event>::namespaced(client.clone(), "default").list(&on_node).await;
    let mut notes = Vec::new();
    let mut events = events.map(|list| list.items).unwrap_or_else(|error| {
        notes.push(format!("its Events cannot be read: {}", client::describe(&error)));
        Vec::new()
    });
    events.sort_by_key(|event| event.last_timestamp.clone());
    let latest = events.into_iter().filter_map(|event| {
        let at = event.last_timestamp?.0;
        Some((event.reason?, format!("{} (at {at})", event.message?)))
    });
    let mut remarks: BTreeMap<_, _> = latest.collect();
    // The ledger tells whether it still is.
    remarks.remove("ChangeHeld");
    notes.extend(ledgers.iter().flat_map(|ledger| requests::held_on(ledger, name)));
    let facts = [
        ("providerID", node.provider_id.clone()),
        ("identity", provider.as_ref().and_then(|provider| node.recorded_instance(provider))),
    ];
    Ok(Explanation {
        node: node.name.to_string(),
        initialized: node.is_initialized(),
        lifecycle_provider: lifecycle_provider
            .filter(|lifecycle_provider| Some(lifecycle_provider) != provider.as_ref()),
        provider,
        facts: facts
            .into_iter()
            .filter_map(|(key, it)| Some((key.to_owned(), it?.to_string())))
            .collect(),
        keys: owners(&node, &managed, &Desired::default()),
        notes,
        remarks,
        is_recorded: true,
        ..Explanation::default()
    })
}
