//! The host assigns pod ranges, cutting IPv6 ones from each machine's own public prefix.

use wasm_ccm_harness::{NodeView, TestNode};
use wasm_ccm_sim::talos::Machine;

use crate::stage::Stage;
use crate::view::{self, Column};

/// Name, node IP and public address.
const MACHINES: [(&str, &str, &str); 3] = [
    ("controlplane-01a", "172.16.0.142", "2a01:4f8:0:3064:1::2d02/64"),
    ("web-01a", "172.16.0.129", "2a01:4f8:0:3064:2::2c0c/64"),
    ("web-02a", "172.16.0.145", "2a01:4f8:0:30ac:3::2ff4/64"),
];

const FLAGS: [&str; 5] = [
    "--controllers=*,node-ipam-controller",
    "--allocate-node-cidrs",
    "--cidr-allocator-type=CloudAllocator",
    "--node-cidr-mask-size-ipv4=24",
    "--node-cidr-mask-size-ipv6=80",
];

const EXTERNAL_IP: Column = Column("EXTERNAL IP", |node| {
    node.addresses().iter().find_map(|address| address.strip_prefix("ExternalIP=").map(Into::into))
});
const POD_RANGES: Column = Column("POD RANGES", |node| Some(node.pod_cidrs().join(", ")));

pub async fn play(stage: &mut Stage) {
    view::heading("wasm-ccm restarts to assign pod ranges, and asks Talos for the address plan");
    stage.talos.set_cluster_ranges(
        &["10.32.0.0/12", "fd00:10:32::/64"],
        &["10.200.0.0/22", "fd40:10:200::/108"],
    );
    stage.start_host(&FLAGS).await;

    view::heading("Three machines with public IPv6 prefixes join");
    for (name, ip, public) in MACHINES {
        stage.talos.add(Machine::new(name).platform("nocloud").ip(ip).ip(public));
        stage.plane.register(TestNode::new(name).talos().ip(ip)).await;
        stage.plane.wait_open(name).await;
    }
    for node in stage.plane.nodes().list(&Default::default()).await.expect("list Nodes") {
        stage.plane.wait_node(node.name(), "given ranges", |n| !n.pod_cidrs().is_empty()).await;
    }
    view::say("Each gets a /80 of its own /64 that holds no node's address. The others fall back.");
    view::nodes(&stage.plane, &[EXTERNAL_IP, POD_RANGES]).await;
    view::say("");
    stage.show(&["ipam"]).await;
}
