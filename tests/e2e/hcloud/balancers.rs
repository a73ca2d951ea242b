//! Hetzner balancers that another controller made, or that another token cannot see.

use k8s_openapi::api::core::v1::Service;
use kube::api::{Patch, PatchParams};
use serde_json::Value;
use wasm_ccm_sim::hcloud::{Balancer, PrimaryIp, Target};

use super::*;

const CONFIG: &str = "HCLOUD_NETWORK: pods\nHCLOUD_LOAD_BALANCERS_LOCATION: fsn1";
const OWNER: &str = "hcloud-ccm/service-uid";

/// A Service with the port 80, whose balancer has its name.
async fn create(
    plane: &ControlPlane,
    name: &str,
    annotations: &[(&str, &str)],
    spec: Value,
) -> Value {
    let mut service = json!({"metadata": {}, "spec": spec});
    for (key, value) in [("name", name)].iter().chain(annotations) {
        service["metadata"]["annotations"][format!("load-balancer.hetzner.cloud/{key}")] =
            json!(value);
    }
    service["spec"]["type"] = json!("LoadBalancer");
    service["spec"]["ports"] = json!([{"name": "http", "port": 80}]);
    json!(plane.apply::<Service>(name, service).await)
}

/// Gives the Service the balancer and the status that the Hetzner CCM would.
async fn serve(plane: &ControlPlane, cloud: &Hcloud, service: &Value, id: u64) -> Balancer {
    let text = |key: &str| service["metadata"][key].as_str().unwrap();
    let node_port = service["spec"]["ports"][0]["nodePort"].as_u64().unwrap().try_into().unwrap();
    let private = [10, 0, 0, id as u8].into();
    let balancer = Balancer {
        labels: [(OWNER.into(), text("uid").into())].into(),
        private: Some((NETWORK, private)),
        targets: vec![Target::Server { id: 1, private: false }],
        ..Balancer::new(id, text("name")).forwarding(80, node_port)
    };
    cloud.edit(|project| project.balancers.insert(id, balancer.clone()));
    let ingress = json!([{"ip": balancer.ipv4}, {"ip": balancer.ipv6}, {"ip": private}]);
    let status = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": ingress}}}));
    let services = plane.api::<Service>();
    services.patch_status(text("name"), &PatchParams::default(), &status).await.unwrap();
    balancer
}

/// Waits for a condition whose reason is not among `passing`, and gives the Service's status.
async fn status_after(plane: &ControlPlane, name: &str, passing: &[&str]) -> Value {
    eventually(&format!("{name} to have a reason other than {passing:?}"), async || {
        let status = json!(plane.api::<Service>().get(name).await.unwrap().status);
        let reason = status["conditions"][0]["reason"].as_str();
        let has_passed = reason.is_some_and(|it| it != "InProgress" && !passing.contains(&it));
        if has_passed { Ok(status) } else { Err(status) }
    })
    .await
}

fn reason(status: &Value) -> &str {
    status["conditions"][0]["reason"].as_str().unwrap()
}

fn message(status: &Value) -> &str {
    status["conditions"][0]["message"].as_str().unwrap()
}

fn address(status: &Value) -> &str {
    status["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn a_takeover_changes_and_opens_nothing_and_every_balancer_follows_the_nodes() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(2));
    plane.register(member(1)).await;
    let restricted = json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]});
    let mut inherited = Vec::new();
    for (id, (name, annotations, spec)) in (51..).zip([
        ("recreated", &[][..], json!({})),
        ("local", &[], json!({"externalTrafficPolicy": "Local"})),
        ("restricted", &[], restricted.clone()),
        ("mistyped", &[("disable-public-network", "yes"), ("use-private-ip", "on")], json!({})),
    ]) {
        let service = create(&plane, name, annotations, spec).await;
        inherited.push(serve(&plane, &cloud, &service, id).await);
    }
    cloud.edit(|project| {
        project.balancers.get_mut(&51).unwrap().labels.insert(OWNER.into(), "a-past-uid".into());
        let address = PrimaryIp { ip: [203, 0, 113, 7].into(), location: "fsn1".into() };
        project.primary_ips.insert(4711, address);
    });
    create(&plane, "new-restricted", &[], restricted).await;
    create(&plane, "new-fixed", &[("public-net-ipv4", "4711")], json!({})).await;
    let _host = host_for(&plane, &cloud).cloud("hcloud", CONFIG).start();

    let mut outcomes = Vec::new();
    for name in ["recreated", "local", "restricted", "mistyped", "new-restricted", "new-fixed"] {
        let status = status_after(&plane, name, &[]).await;
        outcomes.push(format!("{name} {} {}", reason(&status), address(&status)));
    }
    let expected = [
        "recreated Ready 198.18.0.51",
        "local Ready 198.18.0.52",
        "restricted SourceRangesUnsupported 198.18.0.53",
        "mistyped SyncFailed 198.18.0.54",
        "new-restricted SourceRangesUnsupported ",
        "new-fixed Ready 203.0.113.7",
    ];
    assert_eq!(
        (outcomes, &cloud.balancers()[..4]),
        (expected.map(String::from).into(), &*inherited)
    );
    assert_eq!(cloud.balancers().len(), 5);

    let ports = json!({"spec": {"ports": [{"name": "https", "port": 443}]}});
    let services = plane.api::<Service>();
    services.patch("restricted", &PatchParams::default(), &Patch::Strategic(ports)).await.unwrap();
    plane.register(member(2)).await;
    plane.delete_node("w1").await;
    eventually("w2 to replace w1 in every balancer", async || {
        let targets: Vec<_> = cloud.balancers().iter().map(Balancer::servers).collect();
        if targets == [[2]; 5] { Ok(()) } else { Err(targets) }
    })
    .await;
    for (now, before) in cloud.balancers().into_iter().zip(inherited) {
        let targets = vec![Target::Server { id: 2, private: false }];
        assert_eq!(now, Balancer { targets, ..before });
    }
}

#[tokio::test]
async fn a_token_for_the_clusters_second_project_builds_and_forgets_nothing() {
    const SECOND: &str = "token-of-the-second-project";
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(1));
    let mut second = Project::default();
    (second.rate_limit, second.remaining) = (360_000, 360_000.0);
    second.networks.insert(70, Network::new(70, "pods"));
    second.servers.insert(101, Server::new(101, "w101").attached(70, "10.0.1.101"));
    cloud.add_project(SECOND, second);
    for id in [1, 101] {
        plane.register(member(id).pod_cidrs(&[&format!("10.244.{id}.0/24")])).await;
    }
    let host = host(&plane)
        .cloud("hcloud", CONFIG)
        .env("HCLOUD_ENDPOINT", cloud.url())
        .env("HCLOUD_TOKEN_FILE", plane.write_file("token", TOKEN))
        .args(["--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=1s"])
        .arg("--service-resync-period=1s")
        .start();
    create(&plane, "web", &[], json!({})).await;
    wait_routed(&plane, "w1").await;
    status_after(&plane, "web", &[]).await;

    // One that is deleted by hand is built again.
    cloud.destroy_balancer(cloud.balancers()[0].id);
    let rebuilt = eventually("a new balancer", async || cloud.balancers().pop()).await;
    let shows_rebuilt = |status: &Value| address(status) == rebuilt.ipv4.to_string();
    eventually("its address", async || shows_rebuilt(&status_after(&plane, "web", &[]).await))
        .await;

    plane.write_file("token", SECOND);
    let in_second =
        || cloud.edit_project(SECOND, |it| (it.balancers.len(), it.networks[&70].routes.len()));
    // The first passes may have read with both tokens.
    let status = eventually("a refusal or a second balancer", async || {
        let status = status_after(&plane, "web", &[]).await;
        (message(&status).contains("another project") || in_second().0 > 0).then_some(status)
    })
    .await;
    assert_eq!(in_second(), (0, 0));
    assert!(shows_rebuilt(&status), "{status}");
    let passes = async || host.metrics().await.sum("route_controller_route_sync_total", &[]);
    eventually("the second project's servers to be read", async || {
        let mut requests = cloud.requests().into_iter();
        requests.any(|it| it.authorization.ends_with(SECOND) && it.path == "/v1/servers")
    })
    .await;
    let before = passes().await;
    eventually("more passes over the routes", async || passes().await >= before + 2.0).await;
    plane.api::<Service>().delete("web", &Default::default()).await.unwrap();
    let status = status_after(&plane, "web", &["SyncFailed"]).await;
    assert_eq!((reason(&status), in_second()), ("DeleteFailed", (0, 0)));

    plane.write_file("token", TOKEN);
    eventually("the Service to go", async || {
        plane.api::<Service>().get_opt("web").await.unwrap().is_none()
    })
    .await;
    assert_eq!(cloud.snapshot(), ["route 10.244.1.0/24 via 10.0.1.1"]);
}
