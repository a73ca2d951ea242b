//! Finds each node's machine in an inventory that answers `GET URL/machines/NAME` with JSON.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use wasm_ccm_sdk::http::{self, Request};
use wasm_ccm_sdk::{
    Address, AddressKind, Credential, Description, Endpoint, Failure, Instance, Instances, Node,
    Plugin, Query, Setup, Verdict, config,
};

const ENDPOINT: &str = "inventory";
const SCHEME: &str = "inventory://";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Inventory {
    url: String,
    /// Where the host finds the bearer token, such as `env:INVENTORY_TOKEN`.
    token_from: Option<String>,
}

#[derive(Deserialize)]
struct Machine {
    id: String,
    zone: Option<String>,
    region: Option<String>,
    r#type: Option<String>,
    #[serde(default)]
    addresses: Vec<IpAddr>,
    #[serde(default)]
    tags: BTreeMap<String, String>,
}

impl Plugin for Inventory {
    fn describe() -> Description {
        let summary = "Finds machines in an HTTP inventory";
        Description::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), summary)
    }

    fn new(_text: &str) -> Result<Self, String> {
        config::read().map_err(|error| format!("the config must have a `url`: {error}"))
    }

    fn setup(&self) -> Result<Setup, String> {
        // The host reads the token and adds it to each request; this code never sees it.
        let credential = self.token_from.as_ref().map(|source| Credential::bearer([source]));
        let endpoint = Endpoint { credential, ..Endpoint::new(ENDPOINT, [&self.url]) };
        Ok(Setup::default().endpoint(endpoint).batches(1, 16))
    }
}

impl Instances for Inventory {
    fn lookup(&self, _query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        Ok(nodes.iter().map(|node| find(node).into()).collect())
    }
}

fn find(node: &Node) -> Result<Verdict, Failure> {
    if node.provider_id.as_ref().is_some_and(|id| !id.starts_with(SCHEME)) {
        return Ok(Verdict::NotMine);
    }
    let path = format!("machines/{}", http::segment(&node.name));
    let response = Request::get(ENDPOINT, path).send()?;
    if response.status == 404 {
        // Not `Gone`, which can delete the Node: a wrong URL gives a 404 too.
        return Ok(Verdict::not_seen("the inventory has no such machine"));
    }
    let machine: Machine = response.ok()?.json()?;
    let address = |ip| Address::new(AddressKind::InternalIp, ip);
    let tag = |(key, value)| (format!("tags.{key}"), value);
    Ok(Verdict::Found(Instance {
        instance_id: Some(machine.id.clone()),
        addresses: machine.addresses.into_iter().map(address).collect(),
        zone: machine.zone,
        region: machine.region,
        instance_type: machine.r#type,
        facts: machine.tags.into_iter().map(tag).collect(),
        ..Instance::new(format!("{SCHEME}{}", machine.id))
    }))
}

wasm_ccm_sdk::export_plugin!(Inventory: instances);

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wasm_ccm_sdk::FailureKind;
    use wasm_ccm_sdk::http::Response;
    use wasm_ccm_sdk::testing::FakeHost;

    use super::*;

    #[test]
    fn a_refused_token_is_a_failure_and_not_a_missing_machine() {
        let host = FakeHost::install();
        host.on_http(|_| Ok(Response::with_json(401, &json!({}))));
        assert_eq!(find(&Node::new("w1")).unwrap_err().kind, FailureKind::Unauthorized);
        assert_eq!(host.http_requests()[0].path, "machines/w1");
    }
}
