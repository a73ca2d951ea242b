//! The Helm chart, installed for real, with the binary started as the rendered pod says.

pub mod release;
mod values;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Service};
use serde_json::json;
use wasm_ccm_sim::gce::{Gce, Vm};
use wasm_ccm_sim::talos::Machine;
use wasm_ccm_sim::{hcloud, proxmox};

use self::release::{Cluster, example};
use crate::csr;
use crate::support::*;

const PLATFORM: &str = "node.cloudprovider.kubernetes.io/platform";
const ZONE: &str = "topology.kubernetes.io/zone";

fn team_rule(team: &str) -> String {
    let config = json!({"transformations": [{"labels": {"example.com/team": team}}]});
    json!({"plugins": {"teams": {"source": "builtin:rules", "config": config}}}).to_string()
}

#[tokio::test]
async fn talos_release_works_without_dns_and_changes_plugins_in_the_same_process() {
    isolated(async {
        let cluster = Cluster::start().await;
        let (plane, talos) = (&cluster.plane, cluster.start_talos().await);
        talos.set_cluster_ranges(&["10.244.0.0/16", "fd00:10:32::/64"], &["10.96.0.0/16"]);
        let values = example("talos-ipam");
        cluster.helm("install", &[&values]).await;
        cluster.issue_talos_credentials(&talos).await;
        talos.add(
            Machine::new("web-1")
                .ip("10.0.0.5")
                .address("eth0", "2a01:4f8:0:3064:2::2c0c/64")
                .zone("z1"),
        );
        plane.register(TestNode::new("web-1").talos().ip("10.0.0.5")).await;

        let pod = cluster.pod("daemonset").await;
        let host = plane.run_pod(BINARY, NAMESPACE, &pod).await;
        host.wait_ready().await;
        assert_eq!(host.port(), 50258);
        let node = plane.wait_open("web-1").await;
        assert_eq!(
            (node.label(ZONE), node.label("node-role.kubernetes.io/web")),
            (Some("z1"), Some(""))
        );
        assert_eq!(node.pod_cidrs(), ["10.244.0.0/24", "2a01:4f8:0:3064::/80"]);
        assert!(plane.lease_holder("cloud-controller-manager-talos").await.is_some());
        assert_eq!(host.metrics().await.sum("leader_election_master_status", &[]), 1.0);

        csr::ask(&plane.kubelet("web-1"), "serving", "web-1", &["web-1", "10.0.0.5"]).await;
        csr::wait_decision(plane, "serving", "Approved").await;

        for team in ["red", "blue"] {
            cluster.helm("upgrade", &[&values, &team_rule(team)]).await;
            plane.wait_label("web-1", "example.com/team", team).await;
        }
        plane.helm().args(["rollback", "wasm-ccm", "--namespace", NAMESPACE]).ok().await;
        plane.wait_label("web-1", "example.com/team", "red").await;
        assert_eq!(
            cluster.get("daemonset/wasm-ccm").await["metadata"]["generation"],
            1,
            "a pod would have restarted"
        );

        cluster.assert_nothing_was_forbidden();
        for right in [
            "delete nodes",
            "list secrets",
            "get secrets/other",
            "create serviceaccounts --subresource=token",
            "create configmaps",
            "patch configmaps/coredns",
            "update configmaps/talos",
            "delete configmaps/kube-proxy",
        ] {
            assert!(!cluster.may(NAMESPACE, right).await, "{right}");
        }

        assert!(host.terminate().await.success());
        cluster.uninstall().await;
        assert_eq!(plane.node("web-1").await.metadata.labels.unwrap()["example.com/team"], "red");

        // The Talos CCM's whole config file, from a Secret.
        let config = "transformations: [{labels: {example.com/config: secret}}]";
        plane.apply_secret("talos-ccm", &[("ccm-config.yaml", config)]).await;
        cluster.helm("install", &["existingConfigSecret: talos-ccm"]).await;
        talos.add(Machine::new("db-1").ip("10.0.0.6"));
        plane.register(TestNode::new("db-1").talos().ip("10.0.0.6")).await;
        let _host = plane.run_pod(BINARY, NAMESPACE, &cluster.pod("deployment").await).await;
        assert_eq!(plane.wait_open("db-1").await.label("example.com/config"), Some("secret"));
    })
    .await;
}

#[tokio::test]
async fn gce_release_is_scheduled_on_a_tainted_node_and_its_controllers_have_their_rights() {
    isolated(async {
        let cluster = Cluster::start().await;
        let (plane, gce) = (&cluster.plane, Gce::start().await);
        let values = json!({
            "provider": "gce",
            "pluginNamespace": "ccm-plugins",
            "clusterCIDR": "10.244.0.0/16",
            "extraArgs": ["--allocate-node-cidrs", "--node-monitor-period=100ms"],
            "hostConfig": {"lifecycle": {"gracePeriod": "1s", "confirmAfter": "1s"}},
            "plugins": {"gce": {"config": gce.config(), "grant": {"urls": [gce.url()]}}},
            "extraEnvs": [{"name": "GCE_METADATA_HOST", "value": gce.metadata_host()}],
        });
        cluster.helm("install", &[&values.to_string()]).await;
        let vm = gce.add(Vm::new("cp-1", "us-central1-c"));
        let control_plane = TestNode::new("cp-1")
            .label("node-role.kubernetes.io/control-plane", "")
            .taint("node-role.kubernetes.io/control-plane", "", "NoSchedule")
            .taint("node.cilium.io/agent-not-ready", "", "NoSchedule")
            .taint("node.kubernetes.io/not-ready", "", "NoSchedule");
        plane.register(control_plane).await;

        let controllers = (
            plane.controller_manager(&["deployment", "replicaset"]).spawn(),
            plane.scheduler().spawn(),
        );
        let pod = eventually("both pods to be bound to the only node", async || {
            let pods = plane.api::<Pod>().list(&Default::default()).await.unwrap().into_iter();
            let mut bound = pods.filter_map(|pod| pod.spec).filter(|spec| spec.node_name.is_some());
            bound.nth(1)
        })
        .await;
        drop(controllers);

        // Whoever has the port, the controllers work.
        let squatter = tokio::net::TcpListener::bind("0.0.0.0:10258").await.unwrap();
        let host = plane.run_pod(BINARY, NAMESPACE, &pod).await;
        assert_eq!(plane.wait_open("cp-1").await.provider_id(), Some(vm.provider_id().as_str()));
        drop(squatter);
        host.wait_ready().await;

        let is_routed = |node: &Node| {
            node.condition("NetworkUnavailable").is_some_and(|it| it.status == "False")
        };
        let node = plane.wait_node("cp-1", "a route", is_routed).await;
        assert_eq!(gce.routes()[node.pod_cidrs()[0]], "cp-1");

        plane
            .apply::<Service>(
                "web",
                json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}),
            )
            .await;
        eventually("the Service's address", async || {
            plane.api::<Service>().get("web").await.unwrap().status?.load_balancer?.ingress
        })
        .await;

        let doomed = gce.add(Vm::new("w1", "us-central1-b"));
        plane.register(TestNode::new("w1")).await;
        plane.wait_open("w1").await;
        gce.destroy(&doomed);
        plane.set_ready("w1", false).await;
        plane.wait_deleted("w1").await;

        assert!(plane.lease_holder("cloud-controller-manager").await.is_some());
        assert!(plane.api::<ConfigMap>().get_opt("gce").await.unwrap().is_none());
        assert!(cluster.get("configmap/ingress-uid").await["data"]["uid"].is_string());
        assert!(!cluster.may(NAMESPACE, "create configmaps").await);
        cluster.assert_nothing_was_forbidden();
    })
    .await;
}

#[tokio::test]
async fn talos_is_chained_with_hetzner_or_proxmox_by_the_example_values() {
    isolated(async {
        let cluster = Cluster::start().await;
        let (plane, talos) = (&cluster.plane, cluster.start_talos().await);

        let hetzner = hcloud::Hcloud::start().await;
        hetzner.add_network(hcloud::Network::new(7, "cluster"));
        hetzner.add_server(hcloud::Server::new(42, "h1").attached(7, "10.0.0.5"));
        plane.apply_secret("hcloud", &[("token", hcloud::TOKEN), ("network", "cluster")]).await;
        let endpoints = format!(
            "  - {{name: HCLOUD_ENDPOINT, value: '{0}'}}\nplugins: {{hcloud: {{grant: {{urls: ['{0}']}}}}}}",
            hetzner.url()
        );
        cluster.helm("install", &[&(example("talos-on-hcloud") + &endpoints)]).await;
        cluster.issue_talos_credentials(&talos).await;
        talos.add(Machine::new("h1").ip("10.0.0.5").platform("metal"));
        plane.register(TestNode::new("h1").talos().ip("10.0.0.5")).await;
        let host = plane.run_pod(BINARY, NAMESPACE, &cluster.pod("deployment").await).await;
        let node = plane.wait_open("h1").await;
        assert_eq!((node.provider_id(), node.label(PLATFORM)), (Some("hcloud://42"), Some("metal")));
        host.terminate().await;
        cluster.uninstall().await;
        plane.delete_node("h1").await;

        let pve = proxmox::Proxmox::start().await.unwrap();
        let vm = proxmox::Vm::new(105, "p1", "pve-2");
        talos.add(Machine::new("p1").ip("10.0.0.6").platform("nocloud").uuid(&vm.uuid));
        plane.register(TestNode::new("p1").talos().ip("10.0.0.6").system_uuid(&vm.uuid)).await;
        pve.add(vm);
        let token = [("token_id", proxmox::TOKEN_ID), ("token_secret", proxmox::TOKEN_SECRET)];
        plane.apply_secret("proxmox-lab", &token).await;
        plane.apply_secret("proxmox-ca", &[("ca.crt", pve.ca_pem())]).await;
        let values = example("talos-on-proxmox").replace("https://pve.example:8006/api2/json", &pve.url());
        let authority = "          ca_file: /ca\n    secrets: {'file:/ca': proxmox-ca/ca.crt}";
        cluster.helm("install", &[&(values + authority)]).await;
        let host = plane.run_pod(BINARY, NAMESPACE, &cluster.pod("deployment").await).await;
        let node = plane.wait_open("p1").await;
        assert_eq!(node.provider_id(), Some("proxmox://lab/105"));
        assert_eq!((node.label(ZONE), node.label(PLATFORM)), (Some("pve-2"), Some("nocloud")));
        host.terminate().await;

        // The Proxmox CCM's whole config, from a Secret whose name does not give it away.
        plane.apply_secret("clusters", &[("config.yaml", &pve.config("lab"))]).await;
        let secret = "existingConfigSecret: clusters";
        let refusal = cluster.helm_command("upgrade", &[secret]).fails().await;
        assert!(refusal.contains("set provider: proxmox, or lifecycleProvider"), "{refusal}");
        cluster.helm("upgrade", &[secret, "lifecycleProvider: proxmox"]).await;
        let vm = proxmox::Vm::new(106, "p2", "pve-2");
        talos.add(Machine::new("p2").ip("10.0.0.7").platform("nocloud").uuid(&vm.uuid));
        plane.register(TestNode::new("p2").talos().ip("10.0.0.7").system_uuid(&vm.uuid)).await;
        pve.add(vm);
        let _host = plane.run_pod(BINARY, NAMESPACE, &cluster.pod("deployment").await).await;
        let node = plane.wait_open("p2").await;
        assert_eq!((node.provider_id(), node.label(PLATFORM)), (Some("proxmox://lab/106"), Some("nocloud")));
        cluster.assert_nothing_was_forbidden();
    })
    .await;
}

#[tokio::test]
async fn a_pipeline_grants_a_plugin_that_it_applies_itself_and_helm_test_follows_each_version() {
    isolated(async {
        let cluster = Cluster::start().await;
        let (plane, pve) = (&cluster.plane, proxmox::Proxmox::start().await.unwrap());
        let vm = proxmox::Vm::new(105, "p1", "pve-2");
        plane.register(TestNode::new("p1").ip("10.0.0.6").system_uuid(&vm.uuid)).await;
        pve.add(vm);
        // As the Proxmox chart takes it, token and all.
        let config: serde_json::Value = serde_saphyr::from_str(&pve.config("lab")).unwrap();
        let base = json!({"provider": "proxmox", "config": config, "dnsPolicy": ""}).to_string();
        cluster.helm("install", &[&base, &team_rule("red")]).await;
        let pod = cluster.pod("deployment").await;
        let (passed, _host) = tokio::join!(cluster.helm_test(), plane.run_pod(BINARY, NAMESPACE, &pod));
        assert!(passed.0, "{}", passed.1);
        plane.wait_label("p1", "example.com/team", "red").await;
        let maps = cluster.get("configmaps").await.to_string();
        assert!(!maps.contains(proxmox::TOKEN_SECRET));

        let broken = "plugins: {teams: {source: 'builtin:rules', config: {transformations: [{lables: {}}]}}}";
        cluster.helm("upgrade", &[&base, broken]).await;
        let (passed, log) = cluster.helm_test().await;
        assert!(!passed && log.contains("lables"), "{log}");

        let forgotten = "plugins: {teams: {grant: {labels: [a]}}}";
        let refusal = cluster.helm_command("upgrade", &[&base, forgotten]).fails().await;
        assert!(refusal.contains("--set-file plugins.teams.code"), "{refusal}");

        const ROLE: &str = "node-role.kubernetes.io/web";
        let rules = format!("transformations: [{{labels: {{{ROLE}: 'yes'}}}}]");
        plane.apply_plugin("roles", "source: builtin:rules", &rules, None).await;
        let grant = format!("plugins: {{roles: {{grant: {{labels: [{ROLE}]}}}}}}");
        cluster.helm("upgrade", &[&base, &team_rule("blue"), &grant]).await;
        let (passed, log) = cluster.helm_test().await;
        assert!(passed, "{log}");
        plane.wait_label("p1", ROLE, "yes").await;

        let listed = plane.command(wasm_ccm()).args(["plugin", "list"]).ok().await;
        assert!(listed.contains("roles") && listed.contains("running"), "{listed}");
        cluster.assert_nothing_was_forbidden();
    })
    .await;
}
