//! Hetzner Cloud, where a token for another project finds every server missing.

use wasm_ccm_contract::Node;
use wasm_ccm_sim::hcloud::{self, Hcloud, Project, TOKEN};

use super::cloud::Trouble::{Denied, Partial, Throttled};
use super::cloud::{Cloud, Fault};
use crate::hcloud::{project, server};

pub struct HetznerCloud(Hcloud);

impl Cloud for HetznerCloud {
    const NAME: &str = "hcloud";
    const FAULTS: &'static [Fault<Self>] = &[
        Fault::new(Denied, "a revoked token", |cloud| cloud.0.rotate_token("another")),
        Fault::new(Throttled, "an empty budget", |cloud| {
            cloud.0.fail(hcloud::Fault::new("", 429, "rate_limit_exceeded"));
        }),
        Fault::new(Partial, "the second page fails", |cloud| {
            cloud.0.fail(hcloud::Fault::new("page=2", 503, "unavailable"));
        }),
        Fault::new(Partial, "a token for an empty project", |cloud| {
            cloud.0.add_project(TOKEN, Project::default());
        }),
    ];

    async fn start() -> Self {
        Self(project(0).await)
    }

    fn config(&self) -> String {
        "HCLOUD_NETWORK: pods\nHCLOUD_LOAD_BALANCERS_LOCATION: fsn1\n".into()
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        self.0.env()
    }

    fn add(&mut self, number: u8, _node: &mut Node) -> String {
        self.0.add_server(server(number.into()));
        format!("hcloud://{number}")
    }

    fn stop(&self, number: u8) {
        self.0.edit_server(number.into(), |server| server.status = "off".into());
    }

    fn destroy(&self, number: u8) {
        self.0.destroy_server(number.into());
    }

    fn force_paging(&self) {
        self.0.edit(|project| project.page_size = 2);
    }

    fn served_a_later_page(&self) -> bool {
        let mut parameters = self.0.requests().into_iter().flat_map(|request| request.query);
        parameters.any(|(key, value)| key == "page" && value != "1")
    }

    fn heal(&self) {
        self.0.heal();
        self.0.rotate_token(TOKEN);
    }
}
