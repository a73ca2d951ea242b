//! The state of a simulated Proxmox cluster, which tests edit directly.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{TOKEN_SECRET, Vm};

pub struct Cluster {
    pub vms: BTreeMap<u32, Vm>,
    pub hosts: BTreeMap<String, HostState>,
    /// Of the one user and its token.
    pub rights: Rights,
    pub token_secret: String,
    /// The tickets that are still valid.
    pub tickets: Vec<String>,
    /// Each group's hosts, like `pve1:2,pve2`.
    pub ha_groups: BTreeMap<String, String>,
    /// The groups that no HA resource names.
    pub unused_ha_groups: BTreeSet<String>,
    /// From 9 on, the HA groups are served as node-affinity rules, and unused ones are lost.
    pub major_version: u8,
    /// Of the host that serves the API, which is the first by name.
    pub membership: Membership,
    /// How long a request for a dead host takes to fail.
    pub dead_host_delay: Duration,
    /// Answers every request with this status and `{"data":null}`.
    pub failing_with: Option<u16>,
    pub(super) requests: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Quorate,
    /// It reaches no other member.
    Minority,
    /// It is a member, but knows of no other, and so looks like a lone host.
    CorosyncDown,
    /// It belongs to no cluster.
    Alone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostState {
    Up,
    /// It cannot be reached, but the list still shows its VMs as they last were.
    JustDied,
    /// It cannot be reached, and the list shows its VMs as `unknown`, without their names.
    Down,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    pub vm_audit: VisibleVms,
    pub sys_audit: bool,
    pub pool_audit: bool,
    pub guest_agent_audit: bool,
}

/// Where `VM.Audit` is granted. Lists silently leave out the other VMs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VisibleVms {
    All,
    /// On `/`, but these VMs are in a pool with `NoAccess`.
    AllBut(Vec<u32>),
    /// On a pool of these VMs.
    Only(Vec<u32>),
}

impl Rights {
    pub const ALL: Self = Self {
        vm_audit: VisibleVms::All,
        sys_audit: true,
        pool_audit: true,
        guest_agent_audit: true,
    };
    pub const NONE: Self = Self {
        vm_audit: VisibleVms::Only(Vec::new()),
        sys_audit: false,
        pool_audit: false,
        guest_agent_audit: false,
    };
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            vms: BTreeMap::new(),
            hosts: BTreeMap::new(),
            rights: Rights::ALL,
            token_secret: TOKEN_SECRET.into(),
            tickets: Vec::new(),
            ha_groups: BTreeMap::new(),
            unused_ha_groups: BTreeSet::new(),
            major_version: 8,
            membership: Membership::Quorate,
            dead_host_delay: Duration::from_secs(30),
            failing_with: None,
            requests: Vec::new(),
        }
    }
}

impl Cluster {
    /// The hosts that the one which serves the API knows of, and whether it reaches each.
    pub(super) fn members(&self) -> Vec<(&String, bool)> {
        let hosts = self.hosts.iter().enumerate();
        let members = hosts.filter_map(|(index, (name, state))| match self.membership {
            Membership::Quorate => Some((name, *state == HostState::Up)),
            Membership::Minority => Some((name, index == 0)),
            Membership::CorosyncDown | Membership::Alone => (index == 0).then_some((name, true)),
        });
        members.collect()
    }

    /// Whether `VM.Audit` holds on `/vms/ID`. A destroyed VM has left its pool.
    pub(super) fn may_audit(&self, id: u32) -> bool {
        let in_pool = |pool: &[u32]| pool.contains(&id) && self.vms.contains_key(&id);
        match &self.rights.vm_audit {
            VisibleVms::All => true,
            VisibleVms::AllBut(pool) => !in_pool(pool),
            VisibleVms::Only(pool) => in_pool(pool),
        }
    }
}
