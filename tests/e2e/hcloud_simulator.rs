//! The Hetzner simulator, checked by Hetzner's own Python client.

use wasm_ccm_sim::hcloud::{Fault, Hcloud, Network, PrimaryIp, Server, TOKEN};

use crate::support::*;

#[tokio::test]
async fn the_real_client_accepts_the_simulator() {
    isolated(async {
        let cloud = Hcloud::start().await;
        cloud.add_network(Network::new(7, "pods"));
        for id in 1..=61 {
            cloud.add_server(
                Server::new(id, &format!("w{id}")).attached(7, &format!("10.0.1.{id}")),
            );
        }
        cloud.edit_server(3, |server| server.ipv4 = None);
        cloud.edit_server(4, |server| server.labels = [("pool".into(), "edge".into())].into());
        cloud.destroy_server(61);
        let address = PrimaryIp { ip: [203, 0, 113, 7].into(), location: "fsn1".into() };
        cloud.edit(|project| project.primary_ips.insert(4711, address));
        // The client must recognize this and try again by itself.
        cloud.fail(Fault::new("page=2", 429, "rate_limit_exceeded").times(1));

        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients/hcloud_client.py");
        python().args([script, &cloud.url(), TOKEN]).ok().await;

        assert!(cloud.requests().iter().any(|request| request.status == 429));
        assert_eq!(cloud.snapshot(), [""; 0]);
    })
    .await;
}
