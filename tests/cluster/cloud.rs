//! The simulated clouds, each with what a user of it has at hand.

use serde_json::{Value, json};
use wasm_ccm_harness::ControlPlane;
use wasm_ccm_sim::{gce, hcloud, proxmox, talos};

use crate::machine::{CONTROL_PLANE_IP, Hardware, System};

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Talos,
    Gce,
    Hetzner,
    Proxmox,
}

impl Provider {
    /// Of its section in `docs/install.md`.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Talos => "Talos",
            Self::Gce => "Google Compute Engine",
            Self::Hetzner => "Hetzner",
            Self::Proxmox => "Proxmox",
        }
    }

    pub fn system(self) -> System {
        let is_talos = self == Self::Talos;
        System {
            os_image: if is_talos { "Talos (v1.12.6)" } else { "Linux" },
            sets_node_ip: is_talos || self == Self::Proxmox,
            requests_serving_certificate: is_talos,
        }
    }
}

pub enum Cloud {
    Talos(talos::Talos),
    Gce(gce::Gce),
    Hetzner(hcloud::Hcloud),
    Proxmox(proxmox::Proxmox),
}

impl Cloud {
    pub async fn start(provider: Provider, plane: &ControlPlane) -> Self {
        match provider {
            Provider::Talos => {
                let address = plane.allow_talos_api_access(CONTROL_PLANE_IP.into()).await;
                Self::Talos(talos::Talos::listen_on(&[address]).await.expect("start Talos's API"))
            }
            Provider::Gce => Self::Gce(gce::Gce::start().await),
            Provider::Hetzner => Self::Hetzner(hcloud::Hcloud::start().await),
            Provider::Proxmox => {
                Self::Proxmox(proxmox::Proxmox::start().await.expect("start Proxmox's API"))
            }
        }
    }

    /// Returns the provider ID that its Node should get.
    pub fn add(&self, hardware: &Hardware) -> String {
        let (name, ip) = (&hardware.name, hardware.ip());
        match self {
            Self::Talos(talos) => {
                talos.add(talos::Machine::new(name).ip(&ip.to_string()));
                format!("talos://metal/{ip}")
            }
            Self::Gce(gce) => gce.add(gce_vm(hardware)).provider_id(),
            Self::Hetzner(hetzner) => {
                let server = hcloud::Server::new(hardware.number.into(), name);
                hetzner.add_server(hcloud::Server { ipv4: Some(ip), ..server });
                format!("hcloud://{}", hardware.number)
            }
            Self::Proxmox(pve) => {
                let id = 100 + u32::from(hardware.number);
                pve.add(proxmox::Vm { uuid: hardware.uuid(), ..proxmox::Vm::new(id, name, "pve") });
                format!("proxmox://lab/{id}")
            }
        }
    }

    pub fn destroy(&self, hardware: &Hardware) {
        match self {
            Self::Talos(talos) => talos.remove(&hardware.name),
            Self::Gce(gce) => gce.destroy(&gce_vm(hardware)),
            Self::Hetzner(hetzner) => hetzner.destroy_server(hardware.number.into()),
            Self::Proxmox(pve) => pve.destroy(100 + u32::from(hardware.number)),
        }
    }

    /// The only values that a user would not set: they put the simulator in the place of a built-in address.
    pub fn endpoint_values(&self) -> Value {
        match self {
            Self::Talos(_) | Self::Proxmox(_) => json!({}),
            Self::Gce(gce) => json!({
                "plugins": {"gce": {"config": gce.config(), "grant": {"urls": [gce.url()]}}},
                "extraEnvs": [{"name": "GCE_METADATA_HOST", "value": gce.metadata_host()}],
            }),
            Self::Hetzner(hetzner) => json!({
                "plugins": {"hcloud": {"grant": {"urls": [hetzner.url(), hetzner.robot_url()]}}},
                "extraEnvs": [
                    {"name": "HCLOUD_ENDPOINT", "value": hetzner.url()},
                    {"name": "ROBOT_ENDPOINT", "value": hetzner.robot_url()},
                ],
            }),
        }
    }

    /// The files that `docs/install.md` expects in the current directory.
    pub fn user_files(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::Talos(_) | Self::Gce(_) => Vec::new(),
            Self::Hetzner(_) => vec![("token.txt", format!("{}\n", hcloud::TOKEN))],
            Self::Proxmox(pve) => vec![
                ("token.txt", format!("{}\n", proxmox::TOKEN_SECRET)),
                ("pve-root-ca.pem", pve.ca_pem().into()),
            ],
        }
    }

    /// The variables that `docs/install.md` expects, as shell assignments.
    pub fn user_variables(&self) -> String {
        match self {
            Self::Proxmox(pve) => format!("PROXMOX_URL=https://{}", pve.address()),
            _ => String::new(),
        }
    }

    /// What the platform does by itself while a chart is installed.
    pub async fn answer_install(&self, plane: &ControlPlane) {
        if let Self::Talos(talos) = self {
            let talosconfig = |endpoints, roles| {
                let account = talos::Account { endpoints, roles, ..Default::default() };
                talos.talosconfig(&account).expect("issue a talosconfig")
            };
            plane.answer_talos_service_account(talosconfig).await;
        }
    }
}

fn gce_vm(hardware: &Hardware) -> gce::Vm {
    let vm = gce::Vm::new(&hardware.name, gce::HOST_ZONE);
    gce::Vm { internal_ip: hardware.ip().to_string(), ..vm }
}
