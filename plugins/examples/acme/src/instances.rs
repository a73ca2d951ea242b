//! Finds the server behind each Node.

use wasm_ccm_sdk::lookup::{Lookup, Proof};
use wasm_ccm_sdk::{http::Request, *};

use crate::api::{self, Server, ServerId};

impl Instances for crate::Acme {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        let servers = cache::shared("servers", query.max_age_for(nodes), || api::list("servers"));
        Ok(Servers(servers).verdicts(nodes))
    }
}

/// With its failure, which must not hold up the Nodes of other providers.
struct Servers(Result<Vec<Server>, Failure>);

impl Servers {
    fn only(&self, fits: impl Fn(&&Server) -> bool) -> Result<Option<Instance>, Failure> {
        let fitting: Vec<&Server> =
            self.0.as_ref().map_err(Clone::clone)?.iter().filter(fits).collect();
        if fitting.len() > 1 {
            return Err(Failure::permanent("several servers have this Node's name: rename one"));
        }
        Ok(fitting.first().map(|server| Instance {
            instance_id: Some(server.id.to_string()),
            addresses: vec![Address::new(AddressKind::InternalIp, &server.ip)],
            zone: Some(server.zone.clone()),
            power: match server.status.as_str() {
                "on" => Power::Running,
                "off" => Power::Stopped,
                _ => Power::Unknown,
            },
            ..Instance::new(format!("acme://{}", server.id))
        }))
    }
}

impl Lookup for Servers {
    type Id = ServerId;

    fn by_id(&self, _: &Node, id: &ServerId) -> Result<Option<Instance>, Failure> {
        self.only(|server| server.id == id.0)
    }

    fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure> {
        self.only(|server| server.name == node.name)
    }

    fn prove_gone(&self, _: &Node, ServerId(id): &ServerId) -> Result<Proof, Failure> {
        let reply = Request::get(api::ENDPOINT, format!("deletions/{id}")).send()?;
        if reply.status != 404 && reply.ok()?.json::<serde_json::Value>()?["server"] == *id {
            return Ok(Proof::Gone(format!("the project has a record of deleting server {id}")));
        }
        let doubt =
            format!("server {id} is neither listed nor deleted: check ACME_TOKEN's project");
        Ok(Proof::Unproved(Absence::incomplete(doubt)))
    }
}
