//! Kubelet serving certificates, asked for with a node's own credentials.

use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest as Csr, CertificateSigningRequestStatus,
};
use kube::Api;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde_json::json;
use wasm_ccm_sim::talos::Machine;

use crate::support::*;
use crate::talos_cluster::TalosCluster;

/// The rights of the Talos CCM's role that bear on nodes and certificates: no `get` on requests.
const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ccm}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [''], resources: [events], verbs: [create, patch, update]}
- {apiGroups: [''], resources: [nodes], verbs: [get, list, watch, update, patch]}
- {apiGroups: [''], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [kubernetes.io/kubelet-serving]
  verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ccm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccm}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: ccm}]
";

fn approver<'a>(cluster: &'a TalosCluster, controllers: &str) -> HostBuilder<'a> {
    cluster.host().cloud("talos", "").arg(format!("--controllers={controllers}"))
}

/// Asks as `who`, with the subject that the kubelet of `node` would give.
pub async fn ask(who: &Identity, name: &str, node: &str, names: &[&str]) {
    let api = Api::<Csr>::all(who.client().await);
    api.create(&Default::default(), &request(name, node, names)).await.unwrap();
}

fn request(name: &str, node: &str, names: &[&str]) -> Csr {
    let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let csr = serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {"kept": "yes"}},
        "spec": {
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
            "request": ByteString(pem.into()),
        },
    }));
    csr.unwrap()
}

async fn status(plane: &ControlPlane, name: &str) -> CertificateSigningRequestStatus {
    let csr = Api::<Csr>::all(plane.client()).get(name).await.unwrap();
    assert_eq!(csr.metadata.labels.unwrap()["kept"], "yes");
    csr.status.unwrap_or_default()
}

/// Such as `Denied: the reason`.
async fn decision(plane: &ControlPlane, name: &str) -> Option<String> {
    let condition = status(plane, name).await.conditions?.pop()?;
    Some(format!("{}: {}", condition.type_, condition.message.unwrap_or_default()))
}

pub async fn wait_decision(plane: &ControlPlane, name: &str, start: &str) {
    let decided =
        eventually(&format!("a decision on {name}"), async || decision(plane, name).await).await;
    assert!(decided.starts_with(start), "{name}: {decided}");
}

#[tokio::test]
async fn requests_wait_until_the_provider_knows_their_names_and_are_then_signed() {
    let plane = TalosCluster::start().await;
    let talos = &plane.talos;
    plane.kubectl().args(["apply", "-f", "-"]).stdin(ROLE).ok().await;
    let _signer = plane.controller_manager(&["csrsigning"]).spawn();
    let _host =
        approver(&plane, "cloud-node,node-csr-approval").identity(plane.user("ccm", "ccm")).start();
    let w1 = plane.kubelet("w1");

    plane.register(TestNode::new("w1").talos().ip("192.168.0.1")).await;
    ask(&w1, "first", "w1", &["w1", "192.168.0.1"]).await;
    plane.wait_event("first", "CertificatePending", "no provider has found").await;
    talos.add(Machine::new("w1").ip("192.168.0.1").platform("metal"));
    wait_decision(&plane, "first", "Approved").await;

    let names = ["w1", "192.168.0.1", "203.0.113.1"];
    ask(&w1, "second", "w1", &names).await;
    plane
        .wait_event("second", "CertificatePending", "does not confirm that the IP 203.0.113.1")
        .await;
    assert_eq!(decision(&plane, "second").await, None);
    talos.update("w1", |machine| *machine = machine.clone().ip("203.0.113.1"));
    wait_decision(&plane, "second", "Approved").await;
    plane.wait_event("second", "CertificateApproved", "w1").await;

    let signed =
        eventually("the certificate", async || status(&plane, "second").await.certificate).await;
    let certificate = CertificateDer::from_pem_slice(&signed.0).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(plane.dir().join("ca.crt")).unwrap()).unwrap();
    #[expect(deprecated, reason = "no keys are exchanged here")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier =
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build().unwrap();
    let verify = |name: &str| {
        verifier.verify_server_cert(
            &certificate,
            &[],
            &name.try_into().unwrap(),
            &[],
            UnixTime::now(),
        )
    };
    for name in names {
        verify(name).unwrap();
    }
    verify("w2").unwrap_err();
}

#[tokio::test]
async fn a_kubelet_gets_no_certificate_for_what_is_not_its_own() {
    let plane = TalosCluster::start().await;
    let talos = &plane.talos;
    talos.add(
        Machine::new("w1").ip("192.168.0.1").ip("192.168.9.1").ip("172.16.0.1").ip("fd00::1/64"),
    );
    talos.add(Machine::new("w2").ip("192.168.0.2").ip("192.168.9.1"));
    plane.register(TestNode::new("w1").talos().ip("192.168.0.1").initialized()).await;
    plane.register(TestNode::new("w2").talos().ip("192.168.0.2").initialized()).await;
    let host = approver(&plane, "node-csr-approval")
        .host_config("csr: {subnets: [192.168.0.0/16]}")
        .start();
    let w1 = plane.kubelet("w1");

    ask(&plane.admin(), "by-hand", "w1", &["w1"]).await;
    // This API server itself refuses a kubelet's request under another common name.
    ask(&plane.user("system:node:w1", "system:masters"), "no-kubelet", "w1", &["w1"]).await;
    wait_decision(&plane, "no-kubelet", "Denied: the user is not in the group").await;
    for (name, names, reason) in [
        (
            "api-server",
            &["w1", "kubernetes.default"][..],
            "Denied: the name \"kubernetes.default\"",
        ),
        ("outside", &["172.16.0.1"], "Denied: the IP 172.16.0.1 is outside csr.subnets"),
        ("honest", &["w1", "192.168.0.1"], "Approved"),
    ] {
        ask(&w1, name, "w1", names).await;
        wait_decision(&plane, name, reason).await;
    }
    for (name, names, reason) in [
        ("its-name", &["w2"][..], "does not confirm that the name \"w2\""),
        ("its-ip", &["w1", "192.168.0.2"], "does not confirm that the IP 192.168.0.2"),
        ("shared", &["w1", "192.168.9.1"], "also belongs to the Node w2"),
    ] {
        ask(&w1, name, "w1", names).await;
        plane.wait_event(name, "CertificatePending", reason).await;
    }

    let lie = json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": "192.168.0.2,fd00::1"}}});
    let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(w1.client().await);
    talos.clear_requests();
    nodes.patch("w1", &Default::default(), &kube::api::Patch::Merge(lie)).await.unwrap();
    eventually("the provider to follow up the lie", async || {
        talos.requests().iter().any(|request| request.node.as_deref() == Some("192.168.0.2"))
    })
    .await;
    ask(&w1, "after-lying", "w1", &["w1", "192.168.0.2"]).await;
    plane.wait_event("after-lying", "CertificatePending", "").await;

    ask(&plane.kubelet("w2"), "victim", "w2", &["w2", "192.168.0.2"]).await;
    wait_decision(&plane, "victim", "Approved").await;
    eventually("the metrics to add up", async || {
        let metrics = host.metrics().await;
        let decided =
            |decision| metrics.sum("wasm_ccm_csr_decisions_total", &[("decision", decision)]);
        (decided("approved"), decided("denied"), metrics.sum("wasm_ccm_csr_pending", &[]))
            == (2.0, 3.0, 4.0)
    })
    .await;
    for name in ["by-hand", "its-name", "its-ip", "shared", "after-lying"] {
        assert_eq!(decision(&plane, name).await, None, "{name}");
    }
}

#[tokio::test]
async fn a_dry_run_shows_each_decision_and_writes_none() {
    let plane = TalosCluster::start().await;
    for (name, ip) in [("w1", "192.168.0.1"), ("w2", "192.168.0.2")] {
        plane.talos.add(Machine::new(name).ip(ip).ip("192.168.9.1"));
        plane.register(TestNode::new(name).talos().ip(ip)).await;
    }
    let cases = [
        ("honest", "192.168.0.1", "honest: approve"),
        ("greedy", "kubernetes.default", "greedy: deny: the name \"kubernetes.default\""),
        ("shared", "192.168.9.1", "shared: wait: the IP 192.168.9.1 also belongs to the Node w2"),
    ];
    for (name, asked, _) in cases {
        ask(&plane.kubelet("w1"), name, "w1", &["w1", asked]).await;
    }
    let host = approver(&plane, "node-csr-approval").arg("--dry-run").start();
    assert!(host.wait_exit().await.success());
    for (name, _, line) in cases {
        assert!(host.logs().contains(line), "{line}");
        assert_eq!(decision(&plane, name).await, None);
    }
}
