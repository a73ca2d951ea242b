//! Google Compute Engine, whose lists span zones that can fail one by one.

use std::collections::BTreeMap;

use wasm_ccm_contract::Node;
use wasm_ccm_sim::gce::{self, Gce, HOST_ZONE, Vm};

use super::cloud::Trouble::{Denied, Partial, Throttled};
use super::cloud::{Cloud, Fault, VICTIM};

const VICTIM_ZONE: &str = "us-central1-c";

pub struct GceCloud {
    gce: Gce,
    vms: BTreeMap<u8, Vm>,
}

impl Cloud for GceCloud {
    const NAME: &str = "gce";
    const FAULTS: &'static [Fault<Self>] = &[
        Fault::new(Denied, "no permission", |cloud| cloud.gce.inject(gce::Fault::status(403))),
        Fault::new(Throttled, "a rate limit as 403", |cloud| {
            cloud.gce.inject(gce::Fault::error(403, "rateLimitExceeded"));
        }),
        Fault::new(Throttled, "a rate limit as 429", |cloud| {
            cloud.gce.inject(gce::Fault::status(429));
        }),
        Fault::new(Partial, "a zone is unreachable", |cloud| {
            cloud.gce.set_unreachable(VICTIM_ZONE, true);
        }),
        Fault::new(Partial, "lists come back empty", |cloud| cloud.gce.set_lists_empty(true)),
    ];

    async fn start() -> Self {
        Self { gce: Gce::start().await, vms: BTreeMap::new() }
    }

    fn config(&self) -> String {
        self.gce.config()
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        vec![("GCE_METADATA_HOST", self.gce.metadata_host())]
    }

    fn add(&mut self, number: u8, node: &mut Node) -> String {
        let zone = if number == VICTIM { VICTIM_ZONE } else { HOST_ZONE };
        self.vms.entry(number).or_insert(self.gce.add(Vm::new(&node.name, zone))).provider_id()
    }

    fn stop(&self, number: u8) {
        self.gce.power_off(&self.vms[&number]);
    }

    fn destroy(&self, number: u8) {
        self.gce.destroy(&self.vms[&number]);
    }

    fn force_paging(&self) {
        self.gce.set_page_size(2);
    }

    fn served_a_later_page(&self) -> bool {
        let reads = self.gce.reads();
        reads.iter().flat_map(|read| &read.request.query).any(|(key, _)| key == "pageToken")
    }

    fn heal(&self) {
        self.gce.clear_faults();
        self.gce.set_unreachable(VICTIM_ZONE, false);
        self.gce.set_lists_empty(false);
    }
}
