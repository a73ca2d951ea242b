//! GCE balancers through the Service controller.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use serde_json::{Value, json};
use wasm_ccm_sim::gce::Vm;

use super::*;

pub const REGION: &str = "regions/us-central1";
pub const CLUSTER_ID: &str = "0123456789abcdef";

pub fn balanced(kind: &str, ports: &[u16]) -> Value {
    let ports = ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port}));
    json!({
        "metadata": {"annotations": {"networking.gke.io/load-balancer-type": kind}},
        "spec": {"type": "LoadBalancer", "ports": ports.collect::<Value>()},
    })
}

pub async fn three_zones(plane: &ControlPlane, gce: &Gce) -> Vec<Vm> {
    let vms = [("w1", A), ("w2", B), ("w3", C)].map(|(name, zone)| gce.add(Vm::new(name, zone)));
    for vm in &vms {
        plane.register(TestNode::new(&vm.name).provider_id(&vm.provider_id()).initialized()).await;
    }
    vms.into()
}

fn start_host(plane: &ControlPlane, gce: &Gce) -> Host {
    let flags = ["--controllers=service", "--leader-elect=false", "--service-resync-period=1s"];
    gce_host(plane, gce, "").args(flags).start()
}

pub async fn service(plane: &ControlPlane, name: &str) -> Value {
    json!(plane.api::<Service>().get_opt(name).await.unwrap())
}

/// The Service's address, once its balancer is ready.
pub async fn address(plane: &ControlPlane, name: &str) -> Option<String> {
    let status = &service(plane, name).await["status"];
    let ip = status["loadBalancer"]["ingress"][0]["ip"].as_str();
    ip.filter(|_| status["conditions"][0]["status"] == "True").map(str::to_owned)
}

pub fn balancer_name(service: &Service) -> String {
    format!("a{}", service.metadata.uid.as_ref().unwrap().replace('-', ""))[..32].to_owned()
}

/// Waits until the host has looked at each balancer twice more, and has not written.
pub async fn assert_settled(gce: &Gce, names: &[&str]) {
    gce.clear_log();
    for name in names {
        let rule = format!("forwardingRules/{name}");
        let passes =
            || gce.reads().iter().filter(|read| read.request.path.ends_with(&rule)).count();
        eventually("two more passes", async || passes() > 2).await;
    }
    assert_eq!(gce.writes(), [""; 0]);
}

pub fn members(holders: impl IntoIterator<Item = Value>) -> Vec<String> {
    let links =
        holders.into_iter().flat_map(|holder| holder["instances"].as_array().unwrap().clone());
    links.map(|link| link.as_str().unwrap().rsplit('/').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn both_kinds_serve_from_three_zones_and_skip_a_node_without_a_machine() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    three_zones(&plane, &gce).await;
    plane.register(TestNode::new("w4").provider_id("gce://demo-project/us-central1-b/w4")).await;
    let _host = start_host(&plane, &gce);
    for (name, kind) in [("web", "External"), ("db", "Internal")] {
        plane.apply::<Service>(name, balanced(kind, &[80])).await;
    }
    for (name, range) in [("web", "198.18."), ("db", "10.128.")] {
        let ip = eventually("an address", async || address(&plane, name).await).await;
        assert!(ip.starts_with(range), "{ip}");
        plane.wait_event(name, "NodesSkipped", "no instance found: w4").await;
    }
    assert_eq!(members(gce.list(&format!("{REGION}/targetPools"))), ["w1", "w2", "w3"]);
    let [backend] = gce.list(&format!("{REGION}/backendServices")).try_into().unwrap();
    let groups = backend["backends"].as_array().unwrap().iter();
    let groups = groups.map(|backend| gce.get(backend["group"].as_str().unwrap()).unwrap());
    assert_eq!(members(groups), ["w1", "w2", "w3"]);

    for name in ["web", "db"] {
        plane.api::<Service>().delete(name, &Default::default()).await.unwrap();
    }
    for name in ["web", "db"] {
        eventually("the Service to go", async || service(&plane, name).await.is_null()).await;
    }
    assert_eq!(gce.snapshot(), [].into());
}

/// Kills and restarts the host at every write until `done`. Returns the last host and the writes.
async fn write_by_write(
    plane: &ControlPlane,
    gce: &Gce,
    done: impl AsyncFn() -> bool,
) -> (Host, usize) {
    gce.clear_log();
    for _ in 0..40 {
        gce.stop_after_writes(1);
        let host = start_host(plane, gce);
        eventually("a write or the end", async || gce.is_stopped() || done().await).await;
        if !gce.is_stopped() {
            gce.resume();
            // A write whose reply is lost is sent again, under the same ID.
            let log = gce.requests();
            let ids = log.iter().filter_map(|logged| logged.request.parameter("requestId"));
            return (host, ids.collect::<BTreeSet<_>>().len());
        }
        host.kill();
    }
    panic!("the balancer does not converge: {:#?}", gce.writes());
}

#[tokio::test]
async fn a_host_killed_at_every_write_converges_with_the_same_address() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    three_zones(&plane, &gce).await;
    for (kind, expected_writes) in [("External", [5, 7, 5]), ("Internal", [11, 7, 8])] {
        let name = balancer_name(&plane.apply("web", balanced(kind, &[80])).await);
        let rule = || gce.get(&format!("{REGION}/forwardingRules/{name}")).unwrap_or_default();
        let (host, creating) =
            write_by_write(&plane, &gce, async || address(&plane, "web").await.is_some()).await;
        let (ip, first_rule) = (address(&plane, "web").await.unwrap(), rule()["id"].clone());
        let parts: Vec<String> = gce.snapshot().into_keys().collect();
        host.kill();

        plane.apply::<Service>("web", balanced(kind, &[80, 443])).await;
        let is_replaced = async || rule()["id"] != first_rule && gce.snapshot().keys().eq(&parts);
        let (host, updating) = write_by_write(&plane, &gce, is_replaced).await;
        assert_settled(&gce, &[&name]).await;
        assert_eq!(
            (address(&plane, "web").await.as_ref(), &rule()["IPAddress"]),
            (Some(&ip), &json!(ip))
        );
        host.kill();

        plane.api::<Service>().delete("web", &Default::default()).await.unwrap();
        let (_, deleting) =
            write_by_write(&plane, &gce, async || service(&plane, "web").await.is_null()).await;
        assert_eq!(gce.snapshot(), [].into());
        assert_eq!([creating, updating, deleting], expected_writes, "{kind}");
    }
}

/// Creates what the GCP CCM does for a Service with port 80, and returns its IP.
pub fn as_upstream(gce: &Gce, vms: &[Vm], service: &Service, internal: bool) -> Value {
    let (name, check) = (balancer_name(service), format!("k8s-{CLUSTER_ID}-node"));
    let owner = format!(
        r#""kubernetes.io/service-name":"{NAMESPACE}/{}""#,
        service.metadata.name.as_ref().unwrap()
    );
    let description = format!("{{{owner}}}");
    let insert = |collection: &str, name: &str, description: &str, mut resource: Value| {
        (resource["name"], resource["description"]) = (json!(name), json!(description));
        gce.insert(collection, resource)
    };
    let mut health = json!({"checkIntervalSec": 8, "timeoutSec": 1, "healthyThreshold": 1, "unhealthyThreshold": 3});
    let rule = if internal {
        (health["type"], health["httpHealthCheck"]) =
            (json!("HTTP"), json!({"port": 10256, "requestPath": "/healthz"}));
        let health = insert("global/healthChecks", &check, "", health);
        let group = |vm: &Vm| {
            let (groups, name) =
                (format!("zones/{}/instanceGroups", vm.zone), format!("k8s-ig--{CLUSTER_ID}"));
            json!({"group": insert(&groups, &name, "", json!({"instances": [vm.path()]}))["selfLink"]})
        };
        let backend = json!({
            "loadBalancingScheme": "INTERNAL", "protocol": "TCP", "sessionAffinity": "NONE",
            "healthChecks": [health["selfLink"]], "backends": vms.iter().map(group).collect::<Value>(),
        });
        let backend = insert(&format!("{REGION}/backendServices"), &name, &description, backend);
        json!({
            "loadBalancingScheme": "INTERNAL", "backendService": backend["selfLink"], "ports": ["80"],
            "network": "global/networks/default", "subnetwork": format!("{REGION}/subnetworks/default"),
        })
    } else {
        (health["port"], health["requestPath"]) = (json!(10256), json!("/healthz"));
        let own_name = format!(r#"{{"kubernetes.io/service-name":"{check}"}}"#);
        let health = insert("global/httpHealthChecks", &check, &own_name, health);
        let pool = json!({"healthChecks": [health["selfLink"]], "instances": vms.iter().map(Vm::path).collect::<Value>()});
        let pool = insert(&format!("{REGION}/targetPools"), &name, &description, pool);
        json!({"target": pool["selfLink"], "portRange": "80-80"})
    };
    let ip =
        insert(&format!("{REGION}/forwardingRules"), &name, &description, rule)["IPAddress"].take();

    let firewall = |port: &str, sources: &[&str], destinations: Value| {
        json!({
            "allowed": [{"IPProtocol": "tcp", "ports": [port]}], "sourceRanges": sources,
            "destinationRanges": destinations, "targetTags": ["w"],
        })
    };
    let description = format!(r#"{{{owner}, "kubernetes.io/service-ip":{ip}}}"#);
    insert(
        "global/firewalls",
        &format!("k8s-fw-{name}"),
        &description,
        firewall("80", &["0.0.0.0/0"], json!([ip])),
    );
    let probes = ["209.85.204.0/22", "35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22"];
    let (suffix, description, destinations) = match internal {
        true => ("hc", String::new(), Value::Null),
        false => {
            ("http-hc", format!(r#"{{"kubernetes.io/cluster-id":"{CLUSTER_ID}"}}"#), json!([ip]))
        }
    };
    insert(
        "global/firewalls",
        &format!("{check}-{suffix}"),
        &description,
        firewall("10256", &probes, destinations),
    );
    ip
}

#[tokio::test]
async fn upstreams_balancers_are_taken_over_without_a_write() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let vms = three_zones(&plane, &gce).await;
    plane
        .apply::<ConfigMap>(
            "ingress-uid",
            json!({"data": {"uid": "older", "provider-uid": CLUSTER_ID}}),
        )
        .await;
    let mut expected = Vec::new();
    for (name, kind, finalizer) in
        [("web", "External", "l4-netlb-v1"), ("db", "Internal", "l4-ilb-v1")]
    {
        let mut service = balanced(kind, &[80]);
        service["metadata"]["finalizers"] = json!([
            "service.kubernetes.io/load-balancer-cleanup",
            format!("gke.networking.io/{finalizer}")
        ]);
        let service = plane.apply(name, service).await;
        expected.push((name, as_upstream(&gce, &vms, &service, kind == "Internal")));
    }

    let _host = start_host(&plane, &gce);
    for (name, ip) in &expected {
        assert_eq!(eventually("an address", async || address(&plane, name).await).await, *ip);
    }
    assert_eq!(gce.writes(), [""; 0]);
    for (name, _) in expected {
        plane.api::<Service>().delete(name, &Default::default()).await.unwrap();
        eventually("the Service to go", async || service(&plane, name).await.is_null()).await;
    }
    assert_eq!(gce.snapshot(), [].into());
}
