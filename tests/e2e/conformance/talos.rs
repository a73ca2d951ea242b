//! Talos, which has no list of machines: each answers for itself, or is silent.

use wasm_ccm_contract::Node;
use wasm_ccm_harness::Scratch;
use wasm_ccm_sim::talos::{self, Kind, Machine, Talos};

use super::cloud::Trouble::{Denied, Partial, Throttled};
use super::cloud::{Cloud, Fault, VICTIM};

const RESOURCE_EXHAUSTED: i32 = 8;

pub struct TalosCloud {
    talos: Talos,
    scratch: Scratch,
}

impl Cloud for TalosCloud {
    const NAME: &str = "talos";
    const SEES_POWER_AND_DELETION: bool = false;
    const HAS_PAGES: bool = false;
    const FAULTS: &'static [Fault<Self>] = &[
        Fault::new(Denied, "too weak a role", |cloud| cloud.talos.inject(talos::Fault::denied())),
        Fault::new(Throttled, "resource exhausted", |cloud| {
            cloud.talos.inject(talos::Fault::status(RESOURCE_EXHAUSTED, "too many requests"));
        }),
        Fault::new(Partial, "one machine is cut off", |cloud| {
            cloud.talos.inject(talos::Fault::unavailable().on_machine(&VICTIM.to_string()));
        }),
        Fault::new(Partial, "the list of addresses fails", |cloud| {
            cloud.talos.inject(talos::Fault::unavailable().on_kind(Kind::AddressStatus));
        }),
    ];

    async fn start() -> Self {
        let (talos, scratch) = (Talos::start().await.unwrap(), Scratch::create());
        talos.write_talosconfig(scratch.path().join("talosconfig")).unwrap();
        Self { talos, scratch }
    }

    fn config(&self) -> String {
        String::new()
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        vec![("TALOSCONFIG", self.scratch.path().join("talosconfig").display().to_string())]
    }

    fn add(&mut self, number: u8, node: &mut Node) -> String {
        let ip = format!("192.0.2.{number}");
        let machine = Machine::new(number.to_string()).nodename(&node.name).ip(&ip);
        self.talos.add(machine.uuid(&node.system_uuid));
        node.os_image = "Talos (v1.11.5)".into();
        node.provided_ips.push(ip.clone());
        format!("talos://metal/{ip}")
    }

    fn stop(&self, number: u8) {
        self.talos.inject(talos::Fault::unavailable().on_machine(&number.to_string()));
    }

    fn destroy(&self, number: u8) {
        self.talos.remove(&number.to_string());
    }

    fn force_paging(&self) {}

    fn served_a_later_page(&self) -> bool {
        false
    }

    fn heal(&self) {
        self.talos.clear_faults();
    }
}
