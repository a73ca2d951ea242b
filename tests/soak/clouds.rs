//! The four simulators, the way to them, and their machines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde_json::json;
use wasm_ccm_sim::gce::{self, Gce};
use wasm_ccm_sim::hcloud::{self, Hcloud};
use wasm_ccm_sim::proxmox::{self, Proxmox};
use wasm_ccm_sim::talos::{self, Account, Talos};

use crate::history::{Machine, Member, Offer, Pool, Replica};
use crate::settings::REPLICAS;
use crate::support::{Proxy, Scratch};

pub const NETWORK: u64 = 7;
pub const GCE_ZONES: [&str; 2] = ["us-central1-a", "us-central1-c"];
pub const PROXMOX_HOSTS: [&str; 2] = ["pve1", "pve2"];
/// Another cluster's route in each network, and its balancer.
pub const FOREIGN_RANGE: &str = "10.245.1.0/24";
pub const FOREIGN_ROUTE: &str = "kubernetes-00000000-0000-4000-8000-000000000000";
pub const FOREIGN_BALANCER: u64 = 1;

/// The tag that every machine on GCE and Hetzner is made with.
const RACK: (&str, &str) = ("rack", "r1");

pub struct Clouds {
    pub gce: Gce,
    pub hcloud: Hcloud,
    pub proxmox: Proxmox,
    pub talos: Talos,
    pub to_gce: Proxy,
    pub to_hcloud: Proxy,
    pub to_proxmox: Proxy,
    /// One for each replica, since a token names the address at which it was fetched.
    to_metadata: Vec<Proxy>,
    /// Holds the credentials.
    pub files: Scratch,
}

impl Clouds {
    pub async fn start() -> Self {
        let (gce, hcloud) = (Gce::start().await, Hcloud::start().await);
        let proxmox = Proxmox::start().await.expect("start the Proxmox simulator");
        let gce_address: SocketAddr = gce.metadata_host().parse().expect("an address");
        let clouds = Self {
            to_gce: Proxy::start(gce_address).await,
            to_hcloud: Proxy::start(hcloud.address()).await,
            to_proxmox: Proxy::start(proxmox.address()).await,
            to_metadata: futures::future::join_all(REPLICAS.map(|_| Proxy::start(gce_address)))
                .await,
            talos: Talos::start().await.expect("start the Talos simulator"),
            files: Scratch::create(),
            gce,
            hcloud,
            proxmox,
        };
        clouds.gce.set_page_size(4);
        clouds.proxmox.cluster().dead_host_delay = Duration::from_secs(1);
        clouds.hcloud.edit(|project| {
            // The replicas' periods are about a thirtieth of their defaults.
            (project.rate_limit, project.remaining, project.page_size) = (108_000, 108_000.0, 4);
        });
        clouds.add_another_cluster();
        clouds.files.write("proxmox-ca", clouds.proxmox.ca_pem());
        clouds.renew_proxmox_token();
        clouds.renew_hcloud_tokens();
        clouds.renew_talosconfig();
        clouds
    }

    fn add_another_cluster(&self) {
        self.hcloud
            .add_network(hcloud::Network::new(NETWORK, "pods").route(FOREIGN_RANGE, "10.0.0.9"));
        let balancer = hcloud::Balancer::new(FOREIGN_BALANCER, "foreign");
        self.hcloud.edit(|project| project.balancers.insert(FOREIGN_BALANCER, balancer));
        let vm = self.gce.add(gce::Vm::new("foreign", GCE_ZONES[0]));
        let route = json!({
            "name": FOREIGN_ROUTE, "description": "k8s-node-route", "destRange": FOREIGN_RANGE,
            "network": "global/networks/default", "nextHopInstance": vm.path(),
        });
        self.gce.insert("global/routes", route);
    }

    /// The variables that give a replica credentials of its own.
    pub fn env(&self, replica: Replica) -> [(&'static str, OsString); 3] {
        [
            ("GCE_METADATA_HOST", self.to_metadata[replica].address().to_string().into()),
            ("HCLOUD_TOKEN_FILE", self.files.path().join(REPLICAS[replica]).into()),
            ("TALOSCONFIG", self.files.path().join("talosconfig").into()),
        ]
    }

    /// Whose credentials an `Authorization` header holds.
    pub fn caller(&self, authorization: &str) -> Option<Replica> {
        (0..REPLICAS.len()).find(|&replica| {
            authorization.contains(REPLICAS[replica])
                || authorization.contains(&format!("-{}-", self.to_metadata[replica].address()))
        })
    }

    /// Makes new tokens the only valid ones, and gives them to the replicas.
    pub fn renew_hcloud_tokens(&self) {
        let tokens = REPLICAS.map(|name| format!("{name}-{}", uuid::Uuid::new_v4()));
        self.hcloud.rotate_tokens(&tokens);
        self.give_hcloud_tokens(&tokens);
    }

    pub fn give_hcloud_tokens(&self, tokens: &[String; 3]) {
        for (name, token) in REPLICAS.iter().zip(tokens) {
            self.files.write(name, token);
        }
    }

    pub fn renew_proxmox_token(&self) {
        let secret = uuid::Uuid::new_v4().to_string();
        self.files.write("proxmox-token", &secret);
        self.proxmox.cluster().token_secret = secret;
    }

    pub fn renew_talosconfig(&self) {
        let config = self.talos.talosconfig(&Account::default()).expect("issue a talosconfig");
        self.files.write("talosconfig", config);
    }

    /// Creates a running machine. No two may have one `number`.
    pub fn create(&self, pool: Pool, name: &str, number: u32, predates_upgrade: bool) -> Machine {
        let (side, word) = (number as usize % 2, u16::try_from(number).expect("a small number"));
        let address = |first: [u8; 4]| Ipv4Addr::from(u32::from_be_bytes(first) + number);
        let prefix = |ip: Ipv6Addr, length| IpNet::new_assert(ip.into(), length).trunc();
        let private_ip = address([10, 0, 1, 0]).to_string();
        let base = Machine {
            number,
            published_ip: address([198, 18, 0, 0]).to_string(),
            private_ip: private_ip.clone(),
            uuid: uuid::Uuid::new_v4().to_string(),
            predates_upgrade,
            ..Machine::default()
        };
        let machine = match pool {
            Pool::Gce => {
                let ipv6 = Ipv6Addr::new(0xfd20, 0, 0, 0, 0, word, 0, 0);
                // Every second one has no alias range, and so needs a route.
                let alias = Ipv4Addr::from(u32::from_be_bytes([10, 192, 0, 0]) + 16 * number);
                let has_alias = side == 1 && !predates_upgrade;
                let alias = has_alias.then(|| IpNet::new_assert(alias.into(), 28));
                // The first release needs a route for it, which the real cloud would refuse.
                if !predates_upgrade {
                    self.gce.add_subnet_range(prefix(ipv6, 112));
                }
                let machine = Machine {
                    zone: GCE_ZONES[side].into(),
                    published_ip: address([10, 128, 128, 0]).to_string(),
                    ipv6: ipv6.to_string(),
                    offers: alias
                        .into_iter()
                        .chain([prefix(ipv6, 112)])
                        .map(Offer::Exact)
                        .collect(),
                    ..base
                };
                Machine { provider_id: self.build_vm(name, &machine).provider_id(), ..machine }
            }
            Pool::Hcloud => {
                let mut server = hcloud::Server::new(number.into(), name);
                server.labels.insert(RACK.0.into(), RACK.1.into());
                let network = server.ipv6.expect("a server has a /64");
                self.hcloud.add_server(server.attached(NETWORK, &private_ip));
                Machine {
                    provider_id: format!("hcloud://{number}"),
                    zone: "fsn1-dc14".into(),
                    published_ip: private_ip,
                    ipv6: Ipv6Addr::from(network.to_bits() + 1).to_string(),
                    offers: vec![Offer::Within(prefix(network, 64))],
                    ..base
                }
            }
            Pool::Proxmox => {
                let vm = proxmox::Vm::new(number, name, PROXMOX_HOSTS[side]);
                self.proxmox.add(proxmox::Vm { uuid: base.uuid.clone(), ..vm });
                // All share one public /64.
                let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, word);
                Machine {
                    provider_id: format!("proxmox://lab/{number}"),
                    zone: PROXMOX_HOSTS[side].into(),
                    ipv6: ipv6.to_string(),
                    offers: vec![Offer::Within(prefix(ipv6, 64))],
                    ..base
                }
            }
            Pool::Metal => Machine {
                provider_id: format!("talos://metal/{private_ip}"),
                zone: "rack".into(),
                ipv6: Ipv6Addr::new(0xfd30, 0, 0, 0, 0, 0, 0, word).to_string(),
                ..base
            },
        };
        if pool.runs_talos() {
            self.boot_talos(pool, name, &machine);
        }
        machine
    }

    /// Makes a GCE instance with a new ID, in place of any that has this name. It is a spot
    /// machine if the name says so.
    pub fn build_vm(&self, name: &str, machine: &Machine) -> gce::Vm {
        let aliases = machine.offers.iter().filter_map(|offer| match offer {
            Offer::Exact(IpNet::V4(range)) => Some(range.to_string()),
            _ => None,
        });
        self.gce.add(gce::Vm {
            labels: [(RACK.0.into(), RACK.1.into())].into(),
            internal_ip: machine.published_ip.clone(),
            internal_ipv6: Some(machine.ipv6.clone()),
            alias_ranges: aliases.collect(),
            spot: name.contains("spot"),
            ..gce::Vm::new(name, &machine.zone)
        })
    }

    fn boot_talos(&self, pool: Pool, name: &str, machine: &Machine) {
        let booted = talos::Machine::new(name).uuid(&machine.uuid);
        let booted = booted.ip(&machine.private_ip).ip(&machine.published_ip).ip(&machine.ipv6);
        self.talos.add(match pool {
            Pool::Proxmox => booted.platform("nocloud"),
            _ => booted.zone(&machine.zone),
        });
    }

    /// Renews what would expire in a long run, and drops what would slow the simulators down.
    pub fn sweep(&self) {
        const KEPT: Duration = Duration::from_mins(10);
        self.renew_talosconfig();
        self.gce.forget_operations(KEPT);
        self.hcloud.forget_actions(KEPT);
    }

    pub fn set_power(&self, member: &Member, on: bool) {
        let Some(machine) = &member.machine else { return };
        match member.pool {
            Pool::Gce if on => self.gce.power_on(&gce::Vm::new(&member.name, &machine.zone)),
            Pool::Gce => self.gce.power_off(&gce::Vm::new(&member.name, &machine.zone)),
            Pool::Hcloud => self.hcloud.edit_server(machine.number.into(), |server| {
                server.status = if on { "running" } else { "off" }.into();
            }),
            Pool::Proxmox => self.proxmox.update(machine.number, |vm| vm.running = on),
            Pool::Metal => {}
        }
        match (member.pool.runs_talos(), on) {
            (true, true) => self.boot_talos(member.pool, &member.name, machine),
            (true, false) => self.talos.remove(&member.name),
            (false, _) => {}
        }
    }

    /// Gives every machine on GCE and Hetzner its tag, or takes all tags away.
    pub fn set_tags(&self, present: bool) {
        let tags: BTreeMap<String, String> =
            present.then(|| (RACK.0.into(), RACK.1.into())).into_iter().collect();
        for zone in GCE_ZONES {
            for vm in self.gce.list(&format!("zones/{zone}/instances")) {
                let path = gce::Vm::new(vm["name"].as_str().expect("a name"), zone).path();
                self.gce.edit(&path, |vm| vm["labels"] = json!(tags));
            }
        }
        self.hcloud.edit(|project| {
            project.servers.values_mut().for_each(|server| server.labels.clone_from(&tags));
        });
    }

    /// Has GCE report a wrong InternalIP for a machine, or the right one.
    pub fn set_address(&self, member: &Member, right: bool) {
        let Some(machine) = &member.machine else { return };
        let ip = if right { &machine.published_ip } else { &machine.private_ip };
        let path = gce::Vm::new(&member.name, &machine.zone).path();
        self.gce.edit(&path, |vm| vm["networkInterfaces"][0]["networkIP"] = json!(ip));
    }

    pub fn destroy(&self, member: &Member) {
        let Some(machine) = &member.machine else { return };
        match member.pool {
            Pool::Gce => self.gce.destroy(&gce::Vm::new(&member.name, &machine.zone)),
            Pool::Hcloud => self.hcloud.destroy_server(machine.number.into()),
            Pool::Proxmox => self.proxmox.destroy(machine.number),
            Pool::Metal => {}
        }
        self.talos.remove(&member.name);
        if machine.predates_upgrade {
            self.remove_routes_to_offers(machine);
        }
    }

    /// They lie outside the cluster's range, so no host deletes them.
    fn remove_routes_to_offers(&self, machine: &Machine) {
        for route in self.gce.list("global/routes") {
            let range = route["destRange"].as_str().and_then(|it| it.parse().ok());
            if range.is_some_and(|range| machine.offers.contains(&Offer::Exact(range))) {
                let name = route["name"].as_str().expect("a name");
                self.gce.remove(&format!("global/routes/{name}"));
            }
        }
    }
}
