//! The plugin against scripted Proxmox clusters.

mod config_file;
mod description;
mod finding;
mod lifecycle;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::testing::FakeHost;
use wasm_ccm_sdk::{FailureKind, Instance, Power, Purpose, clock, value_of};

use super::*;

const CONFIG: &str = "clusters:
- {region: a, url: 'https://a:8006/api2/json', token_id: t, token_secret: s}
";
const TWO_REGIONS: &str = "clusters:
- {region: b, url: 'https://b:8006/api2/json', token_id: t, token_secret: s}
- {region: a, url: 'https://a:8006/api2/json', token_id: t, token_secret: s}
";

/// The region `a`, whose replies are kept by path. Every other region times out.
struct Cloud {
    host: FakeHost,
    replies: Rc<RefCell<BTreeMap<String, (u16, Value)>>>,
}

impl Cloud {
    fn new() -> Self {
        let cloud = Self { host: FakeHost::install(), replies: Rc::default() };
        cloud.set("version", json!({"version": "8.4.1"}));
        cloud.set("cluster/resources", json!([]));
        cloud.set("cluster/status", json!([{"type": "cluster", "quorate": 1}, {"type": "node"}]));
        cloud.set("cluster/config/nodes", json!([]));
        cloud.set("cluster/ha/groups", json!([]));
        cloud.set("access/acl", json!([]));
        cloud.set("access/permissions", json!({"VM.Audit": 1, "Sys.Audit": 1, "Pool.Audit": 1}));
        let replies = cloud.replies.clone();
        cloud.host.on_http(move |request| match request.endpoint.as_str() {
            "a" => Ok(answer(&replies.borrow(), request)),
            _ => Err(Failure::retryable("timed out")),
        });
        cloud
    }

    fn set(&self, path: &str, data: Value) {
        self.replies.borrow_mut().insert(path.into(), (200, json!({"data": data})));
    }

    fn fail(&self, path: &str, status: u16) {
        self.replies.borrow_mut().insert(path.into(), (status, json!({"data": null})));
    }

    /// Lists a running VM on `pve1` whose UUID is `uuid(vmid)`, changed by `fields`.
    fn add(&self, vmid: u32, name: &str, fields: Value) {
        let mut entry = json!({
            "type": "qemu", "vmid": vmid, "name": name, "node": "pve1", "status": "running",
            "template": 0, "maxcpu": 2, "maxmem": 4_800_000_000_u64,
            "smbios1": format!("uuid={}", uuid(vmid)),
        });
        entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let path = format!("nodes/{}/qemu/{vmid}/config", entry["node"].as_str().unwrap());
        self.set(&path, json!({"smbios1": entry["smbios1"]}));
        let mut replies = self.replies.borrow_mut();
        let list = replies.get_mut("cluster/resources").unwrap().1["data"].as_array_mut().unwrap();
        list.retain(|other| other["vmid"] != vmid);
        list.push(entry);
    }

    fn count(&self, path_end: &str) -> usize {
        self.host.http_requests().iter().filter(|request| request.path.ends_with(path_end)).count()
    }
}

fn answer(replies: &BTreeMap<String, (u16, Value)>, request: &Request) -> Response {
    let parameter = |key| value_of(&request.query, key).unwrap();
    let path =
        if value_of(&request.query, "type") == Some("node") { "hosts" } else { &request.path };
    match (path, replies.get(path)) {
        ("access/permissions", Some((200, body))) => {
            Response::with_json(200, &json!({"data": {parameter("path"): body["data"]}}))
        }
        (_, Some((status, body))) => Response::with_json(*status, body),
        ("cluster/nextid", None) => Response::with_json(200, &json!({"data": parameter("vmid")})),
        (_, None) => Response::with_json(500, &json!({"data": null, "message": "not found\n"})),
    }
}

fn uuid(vmid: u32) -> String {
    format!("abcdef01-0000-4000-8000-{vmid:012}")
}

/// A Node that has just registered from the VM with that ID.
fn joining(name: &str, vmid: u32) -> Node {
    Node { system_uuid: uuid(vmid), created_ms: clock::now_ms() - 1, ..Node::new(name) }
}

fn member(name: &str, vmid: u32) -> Node {
    Node {
        provider_id: Some(format!("proxmox://a/{vmid}")),
        instance_id: Some(uuid(vmid)),
        initialized: true,
        ..joining(name, vmid)
    }
}

fn ask(config: &str, purpose: Purpose, node: &Node) -> Verdict {
    let plugin = Proxmox::new(config).unwrap();
    plugin.lookup(&Query::new(purpose), std::slice::from_ref(node)).unwrap().remove(0)
}

#[track_caller]
fn found(config: &str, node: &Node) -> Instance {
    match ask(config, Purpose::Describe, node) {
        Verdict::Found(instance) => instance,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn failed(config: &str, node: &Node, expected: &str) -> FailureKind {
    match ask(config, Purpose::Describe, node) {
        Verdict::Failed(failure) if failure.message.contains(expected) => failure.kind,
        other => panic!("expected a failure about {expected:?}: {other:?}"),
    }
}
