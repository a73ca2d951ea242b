//! One writer at a time, and a quick change of writer.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;

use crate::support::*;
use crate::talos_cluster::TalosCluster;

const LEASE: &str = "cloud-controller-manager";
const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=10s",
    "--leader-elect-renew-deadline=8s",
    "--leader-elect-retry-period=1s",
];

async fn wait_leading(host: &Host, leading: bool) {
    eventually(&format!("leading to be {leading}"), async || {
        let status = host.metrics().await.get("leader_election_master_status", &[]);
        status == Some(u8::from(leading).into())
    })
    .await;
}

async fn standby(host: HostBuilder<'_>) -> Host {
    let host = host.start();
    host.wait_log("standing by").await;
    host.wait_ready().await;
    host
}

/// Waits for a renewal, so that contenders have had their chance, and returns the holder.
async fn holder_after_renewal(plane: &ControlPlane) -> String {
    let record = async || plane.api::<Lease>().get(LEASE).await.unwrap().spec.unwrap();
    let before = record().await;
    eventually("a renewal", async || record().await.renew_time != before.renew_time).await;
    record().await.holder_identity.unwrap()
}

fn node_writes(plane: &ControlPlane, user: &str) -> Vec<String> {
    let writes = plane.audit().into_iter().filter(|entry| entry.user == user && entry.is_write());
    writes.filter(|entry| entry.resource.starts_with("nodes")).map(|entry| entry.name).collect()
}

#[tokio::test]
async fn a_rollout_hands_over_long_before_the_lease_would_end() {
    let plane = TalosCluster::start().await;
    let replica = || {
        plane
            .host()
            .cloud("talos", "")
            .args(["--leader-elect-lease-duration=2m", "--leader-elect-renew-deadline=100s"])
    };
    // Like the Go CCMs' roles, this one cannot watch Leases.
    for command in [
        "clusterrole nodes --verb=get,list,watch,patch,update,create --resource=nodes,nodes/status,events",
        "clusterrole lease --verb=get,create,update --resource=leases",
        "clusterrolebinding nodes --clusterrole=nodes --user=polls",
        "clusterrolebinding lease --clusterrole=lease --user=polls",
    ] {
        plane.kubectl().arg("create").args(command.split(' ')).ok().await;
    }
    let mut leader = replica().start();
    plane.join_and_open("w1").await;
    plane.wait_event(LEASE, "LeaderElection", "became leader").await;

    for (number, user, group) in [(8, "watches", "system:masters"), (9, "polls", "ccm")] {
        let next = standby(replica().identity(plane.user(user, group))).await;
        let start = Instant::now();
        leader.signal(Signal::TERM);
        plane.join_and_open(&format!("w{number}")).await;
        next.wait_log("became the leader").await;
        assert!(start.elapsed() < Duration::from_secs(90), "{:?}", start.elapsed());
        assert!(leader.wait_exit().await.success());
        assert!(leader.logs().contains("released the Lease"));
        leader = next;
    }
    plane.join_and_open("w10").await;
    assert!(leader.terminate().await.success());
    assert_eq!(plane.lease_holder(LEASE).await, None);
}

#[tokio::test]
async fn a_paused_cut_off_or_killed_leader_is_replaced_and_writes_nothing() {
    let plane = TalosCluster::on(ControlPlane::builder().audit().start().await).await;
    let proxy = Proxy::start(plane.address()).await;
    let replica = |user| {
        plane
            .host()
            .cloud("talos", "")
            .args(SHORT_LEASE)
            .identity(plane.user(user, "system:masters"))
    };
    let a = replica("a").start();
    plane.join_and_open("w1").await;
    let b = standby(replica("b").via(proxy.address())).await;

    // The Node waits in the paused process's socket, so it wakes with work to do.
    a.signal(Signal::STOP);
    plane.join_and_open("w2").await;
    a.signal(Signal::CONT);
    a.wait_log("stopped leading").await;
    a.wait_log("standing by").await;
    plane.join_and_open("w3").await;
    assert!(node_writes(&plane, "a").iter().all(|node| node == "w1"));

    proxy.fail(Fault::Freeze).await;
    let unseen = "w4";
    plane.join(unseen).await;
    b.wait_not_ready("leader election").await;
    assert_eq!(b.get("/healthz").await.status, 200);
    plane.wait_open(unseen).await;
    b.wait_log("stopped leading").await;
    proxy.heal().await;
    b.wait_ready().await;
    wait_leading(&b, false).await;
    plane.join_and_open("w5").await;
    assert!(node_writes(&plane, "b").iter().all(|node| node != "w4" && node != "w5"));

    a.kill();
    plane.join_and_open("w6").await;
    wait_leading(&b, true).await;
}

#[tokio::test]
async fn a_restarted_leader_takes_its_lease_back_only_from_a_process_that_has_ended() {
    let plane = TalosCluster::start().await;
    let replica = || {
        let file = plane.dir().join("identity");
        let timings = ["--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m"];
        let host = plane.host().cloud("talos", "").args(timings);
        host.arg(format!("--leader-elect-identity-file={}", file.display()))
    };
    let first = replica().start();
    plane.join_and_open("w1").await;
    let holder = plane.lease_holder(LEASE).await;

    first.signal(Signal::STOP);
    let too_early = standby(replica()).await;
    assert!(too_early.logs().contains("cannot lock the identity file"));
    assert_eq!(plane.lease_holder(LEASE).await, holder);

    first.kill();
    first.wait_exit().await;
    let restarted = replica().start();
    plane.join_and_open("w2").await;
    wait_leading(&restarted, true).await;
    wait_leading(&too_early, false).await;
}

#[tokio::test]
async fn a_full_disk_under_the_identity_file_does_not_stop_the_host() {
    const ON_FULL_DISK: &str = r#"mount -t tmpfs -o nr_inodes=1 full "$0" && exec "$@""#;
    let (plane, disk) = (ControlPlane::start().await, Scratch::create());
    let host = plane
        .command(tool("unshare"))
        .args(["--map-root-user", "--mount", "sh", "-c", ON_FULL_DISK])
        .arg(disk.path())
        .args([BINARY, "--secure-port=0", &format!("--plugin-namespace={NAMESPACE}")])
        .arg(format!("--leader-elect-identity-file={}/identity", disk.path().display()))
        .spawn();
    host.wait_log("cannot write the identity file").await;
    host.wait_log("became the leader").await;
}

#[tokio::test]
async fn a_lease_is_shared_with_client_go_in_both_directions() {
    let plane = TalosCluster::start().await;
    let go = || plane.controller_manager_on_lease(LEASE).args(SHORT_LEASE).spawn();
    let old = go();
    let old_holder =
        eventually("client-go to lead", async || plane.lease_holder(LEASE).await).await;
    let host = standby(plane.host().cloud("talos", "").args(SHORT_LEASE)).await;
    let node = "w1";
    plane.join(node).await;
    // Longer than the lease, so that only heeding the renewals keeps the host out.
    for _ in 0..12 {
        assert_eq!(holder_after_renewal(&plane).await, old_holder);
    }
    assert!(!plane.node(node).await.is_open());

    old.kill();
    plane.wait_open(node).await;
    let our_holder = holder_after_renewal(&plane).await;
    assert!(host.wait_log("became the leader").await.contains(&our_holder));
    let new = go();
    new.wait_log("acquire leader lease").await;
    for _ in 0..12 {
        assert_eq!(holder_after_renewal(&plane).await, our_holder);
    }

    assert!(host.terminate().await.success());
    new.wait_log("acquired lease").await;
    let record = plane.api::<Lease>().get(LEASE).await.unwrap().spec.unwrap();
    assert_eq!(record.lease_transitions, Some(2));
}

#[tokio::test]
async fn a_fresh_replica_waits_out_a_deleted_lease_but_not_one_that_never_was() {
    let plane = ControlPlane::builder().audit().start().await;
    // The first renewal is due only after a third of the deadline, so the leader is slow to notice.
    let replica = |user| {
        host(&plane).identity(plane.user(user, "system:masters")).args([
            "--controllers=node-ipam-controller",
            "--allocate-node-cidrs",
            "--cluster-cidr=10.244.0.0/16",
            "--leader-elect-lease-duration=1h",
            "--leader-elect-renew-deadline=30m",
            "--leader-elect-retry-period=10m",
        ])
    };
    let join = async |name: &str| {
        plane.register(TestNode::new(name)).await;
        plane.wait_node(name, "a range", |node| !node.pod_cidrs().is_empty()).await
    };
    let _first = replica("first").start();
    let mut ranges = BTreeSet::from([join("w0").await.pod_cidrs().concat()]);

    plane.delete_lease(LEASE).await;
    let fresh = replica("fresh").start();
    let has_settled = |log: String| log.contains("standing by") || log.contains("the leader");
    eventually("the fresh replica to settle", async || has_settled(fresh.logs())).await;
    assert!(!fresh.logs().contains("became the leader"));
    let names: Vec<_> = (1..=20).map(|number| format!("w{number}")).collect();
    for node in futures::future::join_all(names.iter().map(|name| join(name))).await {
        assert!(ranges.insert(node.pod_cidrs().concat()), "{ranges:?}");
    }
    assert_eq!(node_writes(&plane, "fresh"), [""; 0]);
}
