//! The three hosts, each with an API user and a proxy of its own.

use std::path::{Path, PathBuf};

use k8s_openapi::api::rbac::v1::RoleBinding;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::history::{Replica, now};
use crate::sabotage::Sabotage;
use crate::settings::*;
use crate::support::{Cmd, ControlPlane, Host, Identity, Proxy};
use crate::world::{World, append, apply};

const GROUP: &str = "replicas";
const LEASE_ROLE: &str = "soak-leases";

/// Leases have a role of their own, so that a replica can lose that right alone.
const ROLES: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: soak}
rules: [{apiGroups: ['', events.k8s.io, certificates.k8s.io], resources: ['*'], verbs: ['*']}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: soak}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: soak}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: replicas}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: soak-leases}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: ['*']}]
";

pub struct Replicas {
    binary: PathBuf,
    sabotage: Option<Sabotage>,
    pub proxies: Vec<Proxy>,
    slots: [Mutex<Slot>; 3],
}

#[derive(Default)]
pub struct Slot {
    /// `None` while the soak has it stopped.
    pub host: Option<Host>,
    /// Changes whenever the soak starts, pauses or wakes it, which voids a probe under way.
    pub epoch: u64,
    pub paused: bool,
    saved_bytes: usize,
}

impl Slot {
    fn save_log(&mut self, file: &Path) {
        let Some(log) = self.host.as_ref().map(|host| host.logs()) else { return };
        append(file, log.get(self.saved_bytes..).unwrap_or_default());
        self.saved_bytes = log.len();
    }
}

impl Replicas {
    pub async fn prepare(
        plane: &ControlPlane,
        binary: PathBuf,
        sabotage: Option<Sabotage>,
    ) -> Self {
        plane.kubectl().args(["apply", "-f", "-"]).stdin(ROLES).ok().await;
        plane.apply::<RoleBinding>(LEASE_ROLE, lease_binding(None)).await;
        let proxies = REPLICAS.map(|_| Proxy::start(plane.address()));
        let proxies = futures::future::join_all(proxies).await;
        Self { binary, sabotage, proxies, slots: Default::default() }
    }

    pub fn slot(&self, replica: Replica) -> MutexGuard<'_, Slot> {
        self.slots[replica].lock()
    }

    pub fn start(&self, world: &World, replica: Replica) {
        let mut host = Host::builder(&self.binary, &world.plane)
            .identity(identity(&world.plane, replica))
            .via(self.proxies[replica].address())
            .host_config_map()
            .args([
                "--controllers=*,node-csr-approval",
                "--allocate-node-cidrs",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--leader-elect-retry-period=1s",
                "--node-monitor-period=200ms",
                "--node-status-update-frequency=5s",
                "--route-reconciliation-period=20s",
                "--service-resync-period=20s",
            ])
            .args([
                format!("--cluster-cidr={CLUSTER_CIDR}"),
                format!("--node-cidr-mask-size={}", NODE_MASKS[replica]),
                format!("--leader-elect-lease-duration={LEASE_DURATION}s"),
                format!("--leader-elect-renew-deadline={RENEW_DEADLINE}s"),
            ])
            .args(self.sabotage.and_then(|it| it.flag(replica)));
        for (name, value) in world.clouds.env(replica) {
            host = host.env(name, value);
        }
        let mut slot = self.slot(replica);
        *slot = Slot { host: Some(host.start()), epoch: slot.epoch + 1, ..Slot::default() };
    }

    /// Takes a replica out of the probes' sight. Dropping the result kills it.
    pub fn take(&self, logs: &Path, replica: Replica) -> Option<Host> {
        let mut slot = self.slot(replica);
        slot.save_log(&log_file(logs, replica));
        slot.epoch += 1;
        slot.host.take()
    }

    pub fn kill(&self, world: &World, replica: Replica) {
        drop(self.take(&world.logs, replica));
        world.history().kills.push((now(), replica));
    }

    /// The binary as an administrator's command line.
    pub fn command(&self, plane: &ControlPlane) -> Cmd {
        plane.command(Cmd::new(&self.binary))
    }

    pub fn save_logs(&self, logs: &Path) {
        for replica in 0..REPLICAS.len() {
            self.slot(replica).save_log(&log_file(logs, replica));
        }
    }
}

pub fn identity(plane: &ControlPlane, replica: Replica) -> Identity {
    plane.user(REPLICAS[replica], GROUP)
}

/// Lets every replica but this one use Leases.
pub async fn deny_leases(world: &World, denied: Option<Replica>) {
    apply::<RoleBinding>(world, LEASE_ROLE, lease_binding(denied)).await;
}

fn lease_binding(denied: Option<Replica>) -> Value {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let allowed = (0..REPLICAS.len()).filter(|replica| Some(*replica) != denied);
    let users = allowed.map(|it| json!({"apiGroup": RBAC, "kind": "User", "name": REPLICAS[it]}));
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": LEASE_ROLE},
        "subjects": users.collect::<Value>(),
    })
}

fn log_file(logs: &Path, replica: Replica) -> PathBuf {
    logs.join(format!("{}.log", REPLICAS[replica]))
}
