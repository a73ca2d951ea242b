//! `wasm-ccm doctor`: each thing is broken, and the advice is read.

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};

use crate::hcloud;
use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

fn doctor(plane: &ControlPlane) -> Cmd {
    plane.command(wasm_ccm()).args(["doctor", "--timeout=60s", "--patience=0"])
}

/// The findings, each as its level, its check and all its text.
#[derive(Debug)]
struct Report(Vec<String>);

impl Report {
    async fn of(command: Cmd) -> Self {
        let output = command.args(["-o", "json"]).run().await;
        let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let findings = report["findings"].as_array().unwrap().iter().map(|it| {
            let lines = ["details", "fix"].iter().flat_map(|key| it[key].as_array().unwrap());
            let head =
                format!("{} {}: {}", text(&it["level"]), text(&it["check"]), text(&it["summary"]));
            [head].into_iter().chain(lines.map(text)).collect::<Vec<_>>().join("\n")
        });
        let report = Self(findings.collect());
        assert_eq!(output.status.code(), Some(report.find("failure", &[]).is_some().into()));
        report
    }

    fn find(&self, start: &str, texts: &[&str]) -> Option<&String> {
        self.0.iter().find(|it| it.starts_with(start) && texts.iter().all(|text| it.contains(text)))
    }

    #[track_caller]
    fn says(&self, start: &str, texts: &[&str]) -> &Self {
        assert!(self.find(start, texts).is_some(), "no {start} with {texts:?} in {self:#?}");
        self
    }
}

async fn wait_for(plane: &ControlPlane, start: &str, texts: &[&str]) -> Report {
    eventually(&format!("the doctor to say {start} {texts:?}"), async || {
        let report = Report::of(doctor(plane)).await;
        if report.find(start, texts).is_some() { Ok(report) } else { Err(report) }
    })
    .await
}

async fn kubectl(plane: &ControlPlane, line: &str) {
    plane.kubectl().args(["--namespace", NAMESPACE]).args(line.split(' ')).ok().await;
}

/// Follows the advice of every finding about rights, to the letter.
async fn grant_as_advised(plane: &ControlPlane, report: &Report, user: &str) {
    let findings = report.0.iter().filter(|it| it.contains(" rights: "));
    let rules: Vec<&str> =
        findings.flat_map(|it| it.lines()).filter(|it| it.starts_with("- {")).collect();
    let name = format!("advised-{}", fastrand::u32(..));
    let head = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole";
    let role = format!("{head}\nmetadata: {{name: {name}}}\nrules:\n{}", rules.join("\n"));
    plane.kubectl().args(["create", "--validate=false", "-f", "-"]).stdin(role).ok().await;
    kubectl(plane, &format!("create clusterrolebinding {name} --clusterrole={name} --user={user}"))
        .await;
}

async fn request_certificate(plane: &ControlPlane, node: &str) {
    let mut params = CertificateParams::new([node.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec = json!({
        "signerName": "kubernetes.io/kubelet-serving",
        "usages": ["digital signature", "server auth"],
        "request": ByteString(pem.into()),
    });
    let request = serde_json::from_value(json!({"metadata": {"name": "csr-1"}, "spec": spec}));
    let requests = Api::<CertificateSigningRequest>::all(plane.kubelet(node).client().await);
    requests.create(&Default::default(), &request.unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_release_that_never_starts_is_explained_without_a_leader() {
    const ACCOUNT: &str = "system:serviceaccount:kube-system:wasm-ccm";
    let plane = ControlPlane::start().await;
    Report::of(doctor(&plane)).await.says("failure leader", &["install wasm-ccm"]);

    let values = "{provider: talos, lifecycleProvider: hcloud, talos: {createServiceAccount: false}, \
                  clusterCIDR: 10.32.0.0/22, enabledControllers: ['*', nodeipam, node-csr-approval], \
                  extraArgs: [--allocate-node-cidrs]}";
    let helm = plane.helm().args(["install", "wasm-ccm", "--namespace", NAMESPACE]);
    let helm = helm.arg(repository().join("charts/wasm-ccm"));
    helm.path_flag("--values", plane.write_file("values.yaml", values)).ok().await;
    plane.register(TestNode::new("w1").talos()).await;
    // The chart's roles hold all that the doctor asks for.
    wait_for(&plane, "ok rights", &[ACCOUNT])
        .await
        .says(
            "failure install",
            &["has no pods", "kubectl describe -n kube-system deployment/wasm-ccm"],
        )
        .says("failure leader", &["cloud-controller-manager-talos has no holder"])
        .says("warning talos", &["not enabled", "allowedKubernetesNamespaces: [kube-system]"])
        .says("failure nodes", &["w1: no host has said why"]);

    let labels =
        json!({"app.kubernetes.io/name": "wasm-ccm", "app.kubernetes.io/instance": "wasm-ccm"});
    let pod = |labels: Value, container: Value| json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    plane.apply::<Pod>("wasm-ccm-1", pod(labels, json!({"name": "wasm-ccm", "image": "x"}))).await;
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "untolerated taint"});
    let status = Patch::Merge(json!({"status": {"conditions": [unscheduled]}}));
    plane.api::<Pod>().patch_status("wasm-ccm-1", &PatchParams::default(), &status).await.unwrap();
    let command = [
        "/usr/local/bin/kube-controller-manager",
        "--allocate-node-cidrs=true",
        "--controllers=*,tokencleaner",
    ];
    let manager = pod(
        json!({"tier": "control-plane"}),
        json!({"name": "it", "image": "x", "command": command}),
    );
    plane.apply::<Pod>("manager-cp1", manager).await;
    plane.set_host_config("grnts: {}").await;
    kubectl(&plane, "delete clusterrolebinding wasm-ccm:cluster").await;
    kubectl(&plane, "delete rolebinding wasm-ccm:lease").await;
    let leases = ["cloud-controller-manager-talos", "cloud-controller-manager-proxmox"];
    let _rivals = leases.map(|lease| plane.controller_manager_on_lease(lease).spawn());
    for lease in leases {
        eventually("a Go program to lead", async || plane.lease_holder(lease).await).await;
    }
    let report = wait_for(&plane, "failure other-ccm", &[leases[1], "scale it to zero"]).await;
    report
        .says("failure install", &["wasm-ccm-1: Unschedulable: untolerated taint", "tolerations"])
        .says("failure install", &["host config kube-system/wasm-ccm", "did you mean `grants`"])
        .says("failure rights", &["resources: [nodes], verbs: [get, list, watch, patch, delete]"])
        .says("failure rights", &["in the namespace kube-system", leases[0]])
        .says("warning rights", &["/metrics", "tokenreviews"])
        .says(
            "failure leader",
            &["another program, kube-controller-manager", "scale the other CCM"],
        )
        .says("failure other-ipam", &["manager-cp1", "*,tokencleaner,-node-ipam-controller"]);
    grant_as_advised(&plane, &report, ACCOUNT).await;
    wait_for(&plane, "ok rights", &[]).await;
    let other = doctor(&plane).args(["--service-account=default/nobody", "--lease=default/none"]);
    Report::of(other)
        .await
        .says("failure rights", &["default:nobody"])
        .says("failure leader", &["default/none"]);

    let as_user = |identity: Identity| {
        wasm_ccm().arg("doctor").path_flag("--kubeconfig", identity.kubeconfig())
    };
    // The API server closes the connection with its 401, which may cut off any other request.
    for _ in 0..20 {
        Report::of(as_user(plane.bearer("expired")).arg("--timeout=60s"))
            .await
            .says("failure api", &["401", "log in again"]);
    }
    let proxy = Proxy::start(plane.address()).await;
    proxy.fail(Fault::Freeze).await;
    let text = as_user(plane.admin().via(proxy.address())).arg("--timeout=1s").fails().await;
    assert!(
        text.starts_with("FAIL  api") && text.contains("fix: check that the API server runs"),
        "{text}"
    );
}

#[tokio::test]
async fn the_leader_tells_of_credentials_rights_plugins_and_waiting_nodes() {
    let cluster = TalosCluster::start().await;
    let cloud = hcloud::project(0).await;
    cloud.edit(|project| project.knows_totals = false);
    let grants = format!(
        "{TALOS_GRANT}  hcloud:\n    trust: [builtin:hcloud]\n    roles: [instances]\n    urls: ['http://127.0.0.1:*']\n    \
         credentials: ['env:ROBOT_USER', 'env:ROBOT_PASSWORD']\n    env: ['HCLOUD_*', 'ROBOT_*']\n    secrets: {{'env:HCLOUD_TOKEN': hcloud/token}}\n"
    );
    cluster.set_host_config(&grants).await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    cluster
        .apply_plugin(
            "hcloud",
            "source: builtin:hcloud\nnodeSelector: cloud=hetzner\norder: -1",
            "",
            None,
        )
        .await;
    cluster.apply_plugin("typo", "source: builtin:rulez", "", None).await;
    cluster.apply_secret("hcloud", &[("token", "a-revoked-token")]).await;
    // Enough to lead, and not to write to Nodes.
    let resources = "configmaps,secrets,events,leases.coordination.k8s.io";
    kubectl(&cluster, &format!("create clusterrole most --verb=* --resource={resources}")).await;
    kubectl(&cluster, "create clusterrole nodes --verb=get,list,watch --resource=nodes").await;
    for role in ["most", "nodes"] {
        kubectl(
            &cluster,
            &format!("create clusterrolebinding {role} --clusterrole={role} --user=ccm"),
        )
        .await;
    }
    cluster.join("w1").await;
    cluster.register(TestNode::new("h1").label("cloud", "hetzner")).await;

    let talosconfig = cluster.dir().join("late-talosconfig");
    let identity = cluster.user("ccm", "hosts");
    let host = hcloud::host_for(&cluster, &cloud)
        .env("TALOSCONFIG", &talosconfig)
        .identity(identity.clone());
    let flags = [
        "--controllers=cloud-node,nodeipam",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.32.0.0/23",
    ];
    let host =
        host.host_config_map().args(flags).arg("--service-cluster-ip-range=10.96.0.0/16").start();
    host.wait_log("became the leader").await;
    wait_for(&cluster, "failure plugins: talos has no credentials", &["TALOSCONFIG"]).await;
    let report =
        wait_for(&cluster, "failure plugins: hcloud has no credentials", &["HCLOUD_TOKEN"]).await;
    report
        .says("ok leader", &["kube-system/cloud-controller-manager"])
        .says(
            "failure rights",
            &["ccm lacks 2 rights", "resources: [nodes/status], verbs: [patch]"],
        )
        .says("failure talos", &["kubernetesTalosAPIAccess"])
        .says("failure plugins: typo does not run", &["rules", "correct its ConfigMap"])
        .says(
            "failure nodes",
            &["h1: the provider hcloud failed", "w1: the provider talos failed"],
        );
    assert!(report.find("", &["a-revoked-token"]).is_none());

    grant_as_advised(&cluster, &report, "ccm").await;
    cluster.talos.write_talosconfig(&talosconfig).unwrap();
    cluster.delete_plugin("typo").await;
    cluster.delete_node("h1").await;
    let (_, token) = cloud.env().into_iter().find(|(name, _)| *name == "HCLOUD_TOKEN").unwrap();
    cluster.apply_secret("hcloud", &[("token", &token)]).await;
    cluster.wait_open("w1").await;
    wait_for(&cluster, "ok plugins: hcloud runs", &["0 servers"])
        .await
        .says("ok plugins: talos runs", &["reached Talos"])
        .says("ok pools", &["50%"]);
    let text = doctor(&cluster).ok().await;
    assert!(text.contains("\n0 failures, "), "{text}");
    // As `kubectl exec` in the host's pod runs it.
    let in_pod = doctor(&cluster).path_flag("--kubeconfig", identity.kubeconfig());
    let report = Report::of(in_pod).await;
    report.says("ok plugins: talos runs", &[]).says("skipped install", &["administrator"]);
    assert_eq!(report.find("failure", &[]), None);

    cluster.register(cluster.boot("plain", |machine| machine).initialized()).await;
    cluster
        .wait_node("plain", "caught up", |node| {
            node.provider_id().is_some() && !node.pod_cidrs().is_empty()
        })
        .await;
    cluster.wait_event("plain", "JoinedUntainted", "").await;
    cluster.join("w2").await;
    cluster.wait_event("w2", "CIDRNotAvailable", "").await;
    request_certificate(&cluster, "w1").await;
    Report::of(doctor(&cluster))
        .await
        .says("warning kubelets", &["plain", "--cloud-provider=external"])
        .says("failure pools", &["10.32.0.0/23 is full", "widen --cluster-cidr"])
        .says("failure nodes", &["w2: ", "10.32.0.0/23"])
        .says("failure certificates", &["csr-1 of w1 is pending", "add node-csr-approval"]);
    let text = doctor(&cluster).fails().await;
    assert!(text.contains("\nFAIL  pools ") && text.contains(" fix: widen"), "{text}");

    host.kill();
    wait_for(&cluster, "failure leader", &["stopped renewing"])
        .await
        .says("failure nodes", &["w2: ", "10.32.0.0/23"]);
}

#[tokio::test]
async fn a_drop_in_install_is_judged_by_its_manifest_and_events() {
    let plane = ControlPlane::start().await;
    let cloud = hcloud::project(1).await;
    cloud.rotate_token("a-token-that-the-host-lacks");
    let manifest = "create deployment hcloud-cloud-controller-manager --image=localhost/wasm-ccm";
    kubectl(&plane, &format!("{manifest} -- /wasm-ccm --cloud-provider=hcloud")).await;
    plane.register(TestNode::new("w1")).await;
    let _host = hcloud::host_for(&plane, &cloud).cloud("hcloud", "").start();
    plane.wait_event("w1", "WaitingForProvider", "HCLOUD_TOKEN").await;

    Report::of(doctor(&plane))
        .await
        .says("ok leader", &[])
        .says("ok other-ccm", &[])
        .says("failure rights", &["kube-system:default", "services/status"])
        .says("skipped plugins", &["--plugin-namespace"])
        .says(
            "failure nodes",
            &["w1: the provider hcloud failed", "check that HCLOUD_TOKEN is valid"],
        );
}

#[tokio::test]
async fn a_held_change_is_shown_with_its_command_also_without_a_plugin_namespace() {
    let cluster = TalosCluster::start().await;
    let names = ["w1", "w2", "w3", "w4"];
    for name in names {
        cluster.join(name).await;
    }
    let host = cluster.host().cloud("talos", "").start();
    for name in names {
        cluster.wait_open(name).await;
    }
    host.terminate().await;

    let rules = "transformations: [{keepTaints: true, taints: {example.com/drain: NoExecute}}]";
    let _host = cluster.host().cloud("talos", rules).start();
    let command = "wasm-ccm plugin approve transformations ";
    wait_for(&cluster, "failure guard", &["example.com/drain", command]).await;
}
