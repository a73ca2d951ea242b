//! No plugin, rule or cloud answer wrecks a running cluster, and what changes can be traced.

mod ownership;
mod stories;
mod walkthrough;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::fixtures;
use crate::sandbox::server::Server;
use crate::support::*;
use crate::swap::{RULES, refusal, rule, status};

const NODES: usize = 8;
const QUARTER: usize = NODES / 4;
const ZONE: &str = "topology.kubernetes.io/zone";
const CLOUD_GRANT: &str = "{trust: [any], roles: [instances], urls: ['http://127.0.0.1:*']}";

/// Nodes `w0` to `w7` under the provider `cloud`, which reads the inventory's source `cloud`.
struct Cluster {
    plane: ControlPlane,
    code: Vec<u8>,
    inventory: Server,
    sources: Arc<Mutex<BTreeMap<String, Value>>>,
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

/// The machines of the Nodes and of a few that join later, each with `changed` fields.
fn machines(changed: impl Fn(usize) -> Value) -> Value {
    let machine = |index: usize| {
        let mut machine = json!({"id": format!("racks://{index}"), "ip": format!("10.0.0.{}", index + 1),
            "zone": "a", "rack": "r1", "tenant": "blue"});
        machine.as_object_mut().unwrap().extend(changed(index).as_object().unwrap().clone());
        (format!("w{index}"), machine)
    };
    Value::Object((0..NODES + 4).map(machine).collect())
}

fn right() -> Value {
    machines(|_| json!({}))
}

fn internal_ip(node: &Node) -> Option<&str> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    addresses.iter().find(|it| it.type_ == "InternalIP").map(|it| &*it.address)
}

impl Cluster {
    /// `grants` are lines of further grants.
    async fn start(grants: &str) -> (Self, Host) {
        let sources = Arc::new(Mutex::new(BTreeMap::from([("cloud".to_owned(), right())])));
        let served = sources.clone();
        let inventory = Server::start(move |request| {
            let source = request.uri().path().split('/').nth(1).unwrap();
            let body = served.lock().get(source).map(Value::to_string);
            let reply = http::Response::builder().status(if body.is_some() { 200 } else { 503 });
            reply.body(body.unwrap_or_default()).unwrap()
        });
        let (plane, code, inventory) =
            tokio::join!(ControlPlane::start(), fixtures::component("racks"), inventory);
        let cluster = Self { plane, code, inventory, sources };
        cluster.grant(grants).await;
        cluster.apply_racks("cloud", "", "cloud").await;
        let host = cluster.start_host();
        for index in 0..NODES {
            cluster.register(TestNode::new(&format!("w{index}"))).await;
        }
        cluster.wait_count("all to open", NODES, Node::is_open).await;
        (cluster, host)
    }

    fn start_host(&self) -> Host {
        let quick = ["lease-duration=4s", "renew-deadline=3s", "retry-period=500ms"];
        let flags = quick.map(|flag| format!("--leader-elect-{flag}"));
        host(self).host_config_map().args(flags).arg("--node-status-update-frequency=1s").start()
    }

    fn kill_and_replace(&self, leader: Host) -> Host {
        leader.kill();
        self.start_host()
    }

    async fn grant(&self, grants: &str) {
        self.set_host_config(&format!("grants:\n  cloud: {CLOUD_GRANT}\n{grants}")).await;
    }

    fn serve(&self, source: &str, machines: Value) {
        self.sources.lock().insert(source.to_owned(), machines);
    }

    async fn apply_racks(&self, name: &str, manifest: &str, source: &str) {
        let url = format!("{}/{source}", self.inventory.url);
        self.apply_plugin(name, manifest, &url, Some(&self.code)).await;
    }

    async fn count(&self, has: impl Fn(&Node) -> bool) -> usize {
        self.nodes().list(&Default::default()).await.unwrap().iter().filter(|it| has(it)).count()
    }

    async fn wait_count(&self, what: &str, count: usize, has: impl Fn(&Node) -> bool) {
        eventually(what, async || {
            let seen = self.count(&has).await;
            if seen == count { Ok(()) } else { Err(seen) }
        })
        .await;
    }

    /// Waits until this host has asked about every Node several times, and so has acted on the first.
    async fn wait_refreshes(&self, host: &Host) {
        host.wait_ready().await;
        let asked = || self.inventory.seen().iter().filter(|it| it.contains("/cloud/")).count();
        let before = asked();
        eventually("three refreshes", async || asked() > before + 3 * (NODES + 4)).await;
    }

    /// The ID of the change that is held on so many Nodes.
    async fn wait_held(&self, plugin: &str, nodes: usize) -> String {
        eventually(&format!("{plugin} to be held on {nodes}"), async || {
            let held = status(self, plugin, "held").await["held"].take();
            if held["nodes"] == nodes {
                Ok(held["id"].as_str().unwrap().to_owned())
            } else {
                Err(held)
            }
        })
        .await
    }

    fn run(&self, arguments: &str) -> Cmd {
        self.command(wasm_ccm()).args(arguments.split(' '))
    }

    async fn force(&self, plugin: &str) {
        let refusal = refusal(self, plugin).await;
        let (map, annotation) =
            (format!("configmap/{plugin}"), refusal.rsplit(' ').next().unwrap());
        self.kubectl()
            .args(["annotate", "--overwrite", "-n", NAMESPACE, &map, annotation])
            .ok()
            .await;
    }
}

/// How many Nodes have had a version like this.
async fn ever(history: &NodeHistory, has: impl Fn(&Node) -> bool) -> usize {
    let versions = history.all().await.into_iter().filter(has);
    versions.map(|node| node.metadata.name).collect::<std::collections::BTreeSet<_>>().len()
}
