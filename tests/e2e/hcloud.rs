//! Nodes and routes on Hetzner.

use wasm_ccm_sim::hcloud::{Hcloud, Network, Server};

use crate::support::*;

pub const NETWORK: u64 = 7;

/// A project with the network `pods` and the servers `w1` to `wN`.
pub async fn project(servers: u64) -> Hcloud {
    let cloud = Hcloud::start().await;
    cloud.add_network(Network::new(NETWORK, "pods"));
    (1..=servers).for_each(|id| cloud.add_server(server(id)));
    cloud
}

pub fn server(id: u64) -> Server {
    Server::new(id, &format!("w{id}")).attached(NETWORK, &format!("10.0.1.{id}"))
}

/// The open Node of `server(id)`.
pub fn member(id: u64) -> TestNode {
    TestNode::new(&format!("w{id}")).provider_id(&format!("hcloud://{id}")).initialized()
}

/// A host whose only Hetzner is the simulator.
pub fn host_for<'a>(plane: &'a ControlPlane, cloud: &Hcloud) -> HostBuilder<'a> {
    cloud.env().into_iter().fold(host(plane), |host, (name, value)| host.env(name, value))
}
