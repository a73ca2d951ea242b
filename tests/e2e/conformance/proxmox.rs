//! Proxmox VE, which silently thins its one list by the caller's rights.

use wasm_ccm_contract::Node;
use wasm_ccm_sim::proxmox::{Proxmox, Rights, TOKEN_SECRET, VisibleVms, Vm};

use super::cloud::Trouble::{Denied, Partial, Throttled};
use super::cloud::{Cloud, Fault, VICTIM};

pub struct ProxmoxCloud(Proxmox);

fn vm_id(number: u8) -> u32 {
    100 + u32::from(number)
}

impl Cloud for ProxmoxCloud {
    const NAME: &str = "proxmox";
    const HAS_PAGES: bool = false;
    const FAULTS: &'static [Fault<Self>] = &[
        Fault::new(Denied, "a revoked token", |cloud| {
            cloud.0.cluster().token_secret = "another".into();
        }),
        Fault::new(Throttled, "a proxy's rate limit", |cloud| {
            cloud.0.cluster().failing_with = Some(429);
        }),
        Fault::new(Partial, "no rights", |cloud| cloud.0.cluster().rights = Rights::NONE),
        Fault::new(Partial, "rights on one pool", |cloud| {
            cloud.0.cluster().rights.vm_audit = VisibleVms::Only(vec![vm_id(1)]);
        }),
        Fault::new(Partial, "NoAccess on one pool", |cloud| {
            cloud.0.cluster().rights.vm_audit = VisibleVms::AllBut(vec![vm_id(VICTIM)]);
        }),
    ];

    async fn start() -> Self {
        Self(Proxmox::start().await.unwrap())
    }

    fn config(&self) -> String {
        self.0.config("lab")
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn add(&mut self, number: u8, node: &mut Node) -> String {
        let id = vm_id(number);
        self.0.add(Vm { uuid: node.system_uuid.clone(), ..Vm::new(id, &node.name, "pve1") });
        format!("proxmox://lab/{id}")
    }

    fn stop(&self, number: u8) {
        self.0.update(vm_id(number), |vm| vm.running = false);
    }

    fn destroy(&self, number: u8) {
        self.0.destroy(vm_id(number));
    }

    fn force_paging(&self) {}

    fn served_a_later_page(&self) -> bool {
        false
    }

    fn heal(&self) {
        let mut cluster = self.0.cluster();
        cluster.token_secret = TOKEN_SECRET.into();
        cluster.failing_with = None;
        cluster.rights = Rights::ALL;
    }
}
