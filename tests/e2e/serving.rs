//! The secure port and the logs.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;

use k8s_openapi::api::coordination::v1::Lease;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};

use crate::support::*;

/// The status of `/metrics` for a client that checks the host's certificate.
async fn scrape_as(identity: Identity, host: &Host) -> kube::Result<u16> {
    let client = identity.via((Ipv4Addr::LOCALHOST, host.port()).into()).client().await;
    let request = http::Request::get("/metrics").body(Vec::new().into()).unwrap();
    Ok(client.send(request).await?.status().as_u16())
}

/// A certificate and key, in PEM, that claim `system:masters` and that nobody signed.
fn self_signed() -> (String, String) {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn metrics_are_for_those_whom_the_cluster_authorizes_and_logs_hold_no_token() {
    let plane = ControlPlane::start().await;
    for command in [
        "serviceaccount prometheus",
        "serviceaccount other",
        "clusterrole scrape --verb=get --non-resource-url=/metrics",
        "clusterrolebinding scrape --clusterrole=scrape --group=scrapers --serviceaccount=default:prometheus",
    ] {
        plane.kubectl().arg("create").args(command.split(' ')).ok().await;
    }
    let allowed = plane.service_account_token("default", "prometheus").await;
    let other = plane.service_account_token("default", "other").await;
    let (certificate, key) = self_signed();
    let certificate_file = plane.write_file("host.crt", &certificate);
    let key_file = plane.write_file("host.key", &key);
    let host = host(&plane)
        .args(["-v=10", "--logging-format=json", "--use-service-account-credentials"])
        .arg(format!("--tls-cert-file={}", certificate_file.display()))
        .arg(format!("--tls-private-key-file={}", key_file.display()))
        .start();
    host.wait_ready().await;
    host.wait_log("became the leader").await;

    assert_eq!(host.get("/metrics").await.status, 403);
    assert_eq!(host.get("/debug/pprof").await.status, 404);
    assert_eq!(host.get_with_token("/metrics", "made-up-token").await.status, 401);
    assert_eq!(host.get_with_token("/healthz", "made-up-token").await.status, 200);
    assert_eq!(host.get_with_token("/metrics", &other).await.status, 403);
    let reply = host.get_with_token("/metrics", &allowed).await;
    assert_eq!(reply.status, 200, "{}", reply.body);
    let metrics = Metrics(reply.body);
    assert!(metrics.sum("rest_client_requests_total", &[("code", "201")]) >= 1.0);
    assert!(metrics.sum("process_resident_memory_bytes", &[]) > 1e6);
    let name = [("name", "cloud-controller-manager")];
    assert_eq!(metrics.get("leader_election_master_status", &name), Some(1.0));

    // A renewed certificate is served without a restart.
    assert!(scrape_as(plane.admin(), &host).await.is_err());
    for (from, to) in [("server.crt", "host.crt"), ("server.key", "host.key")] {
        let pem = std::fs::read_to_string(plane.dir().join(from)).unwrap();
        plane.write_file(to, format!("\u{feff}{}", pem.replace('\n', "\r\n")));
    }
    eventually("the new certificate", async || scrape_as(plane.admin(), &host).await).await;

    for (group, status) in [("scrapers", 200), ("system:masters", 200), ("others", 403)] {
        assert_eq!(scrape_as(plane.user("u", group), &host).await.unwrap(), status, "{group}");
    }
    let stranger = reqwest::Identity::from_pem((certificate + &key).as_bytes()).unwrap();
    let stranger = reqwest::Client::builder().no_proxy().identity(stranger);
    let stranger = stranger.danger_accept_invalid_certs(true).build().unwrap();
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, host.port()));
    let reply = stranger.get(format!("https://{address}/metrics")).send().await.unwrap();
    assert_eq!(reply.status(), 401);

    // Neither idle clients nor a missing API server keep the kubelet from its probe.
    let _idle: Vec<_> = (0..200).map(|_| TcpStream::connect(address).unwrap()).collect();
    plane.stop_apiserver();
    assert_eq!(host.get("/healthz").await.status, 200);
    assert_eq!(host.get_with_token("/metrics", "another-token").await.status, 503);

    assert!(host.terminate().await.success());
    let logs = host.logs();
    for line in logs.lines() {
        let entry: Value =
            serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(
            ["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()),
            "{line}"
        );
    }
    assert_eq!(logs.matches("--use-service-account-credentials").count(), 1);
    assert!(logs.contains("TRACE"));
    for secret in [&allowed, &other, "made-up-token", "another-token", "PRIVATE KEY"] {
        assert!(!logs.contains(secret), "the log holds {secret}");
    }
}

#[tokio::test]
async fn of_two_hosts_on_one_port_the_leader_serves_it_and_each_answers_its_own_probes() {
    let (plane, port) = (ControlPlane::start().await, Port::reserve());
    let held = json!({"spec": {"holderIdentity": "elsewhere", "leaseDurationSeconds": 3600}});
    plane.apply::<Lease>("held", held).await;
    let start = |lease: &str| {
        let socket = plane.dir().join(lease);
        let flags = [
            format!("--secure-port={}", port.number()),
            format!("--leader-elect-resource-name={lease}"),
            format!("--probe-socket={}", socket.display()),
        ];
        (host(&plane).args(flags).start(), socket)
    };
    let passes = async |check: &str, socket: &Path| {
        wasm_ccm().args(["probe", check]).arg(socket).run().await.status.success()
    };

    let (standby, standby_socket) = start("held");
    standby.wait_log("standing by").await;
    standby.wait_ready().await;
    let (leader, leader_socket) = start("free");
    leader.wait_log("serving probes and metrics").await;
    assert_eq!(leader.metrics().await.sum("leader_election_master_status", &[]), 1.0);
    assert!(passes("ready", &standby_socket).await && passes("ready", &leader_socket).await);

    leader.kill();
    assert_eq!(standby.metrics().await.get("leader_election_master_status", &[]), Some(0.0));
    assert!(!passes("live", &leader_socket).await);

    plane.stop_apiserver();
    eventually("readiness to fail", async || !passes("ready", &standby_socket).await).await;
    assert!(passes("live", &standby_socket).await);
}
