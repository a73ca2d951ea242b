//! Racks arrive from an inventory, and stay when it goes wrong.

use wasm_ccm_harness::{NodeView, eventually};
use wasm_ccm_sim::netbox::{EXAMPLE_URL, TOKEN};

use crate::stage::Stage;
use crate::view::{self, Column};

const EXAMPLE: &str = include_str!("../../../charts/wasm-ccm/examples/netbox.yaml");
const RACK: &str = "example.com/rack";
const COLUMNS: [Column; 2] = [
    Column("RACK", |node| node.label(RACK).map(Into::into)),
    Column("TENANT", |node| node.label("example.com/tenant").map(Into::into)),
];

pub async fn play(stage: &mut Stage) {
    view::heading(
        "Racks arrive from a NetBox inventory, with `source: builtin:inventory` and no code",
    );
    let nodes = stage.plane.nodes().list(&Default::default()).await.expect("list Nodes").items;
    for (index, node) in nodes.iter().enumerate() {
        stage.netbox.add(node.name(), &format!("Row A/{}", index / 3 + 1), None);
    }
    let url = stage.netbox.url();
    stage.plane.apply_secret("netbox", &[("token", TOKEN)]).await;
    let secrets = "{'env:NETBOX_TOKEN': netbox/token}";
    stage
        .grant(&format!(
            "racks: {{trust: [builtin:inventory], urls: ['{url}'], secrets: {secrets}}}"
        ))
        .await;
    let (_, config) = EXAMPLE.split_once("config: |\n").expect("a config in the example");
    let config = config.replace(EXAMPLE_URL, &url) + "      maxAge: 1s\n";
    view::output(&config);
    let Stage { plane, netbox, .. } = &*stage;
    plane.apply_plugin("racks", "source: builtin:inventory", &config, None).await;
    wait_for_racks(stage, nodes.len()).await;
    view::nodes(plane, &COLUMNS).await;

    view::heading("The inventory suddenly lists nothing. No Node changes");
    let devices = netbox.edit(|data| std::mem::take(&mut data.devices));
    for node in &nodes {
        plane.wait_event(node.name(), "PolicyFailed", "the list is empty").await;
    }
    view::say(&plane.wait_event("web-1", "PolicyFailed", "the list is empty").await);
    assert_eq!(racked(stage).await, nodes.len());

    view::heading(
        "A bad import takes every device out of its rack. The guard lets a quarter through",
    );
    netbox.edit(|data| {
        data.devices = devices.clone();
        data.devices.iter_mut().for_each(|device| device.rack = None);
    });
    let spared = nodes.len() - nodes.len() / 4;
    eventually("the guard to hold the change", async || {
        let list = stage.wasm_ccm().args(["plugin", "list"]).ok().await;
        list.contains(&format!("held on {spared} of them"))
    })
    .await;
    wait_for_racks(stage, spared).await;
    stage.show(&["plugin", "list"]).await;
    view::nodes(plane, &COLUMNS).await;

    view::heading("The import is undone. The hold ends, and the racks are back");
    netbox.edit(|data| data.devices = devices);
    wait_for_racks(stage, nodes.len()).await;
    view::nodes(plane, &COLUMNS).await;
}

async fn racked(stage: &Stage) -> usize {
    let nodes = stage.plane.nodes().list(&Default::default()).await.expect("list Nodes");
    nodes.iter().filter(|node| node.label(RACK).is_some()).count()
}

async fn wait_for_racks(stage: &Stage, count: usize) {
    eventually(&format!("{count} Nodes with a rack"), async || racked(stage).await == count).await;
}
