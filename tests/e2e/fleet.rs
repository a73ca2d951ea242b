//! Talos machines that join on demand, for tests that only need to see whether the host works.

use std::path::PathBuf;

use wasm_ccm_sim::talos::{Machine, Talos};

use crate::support::*;

pub struct Fleet<'a> {
    plane: &'a ControlPlane,
    talos: Talos,
    talosconfig: PathBuf,
}

impl<'a> Fleet<'a> {
    pub async fn start(plane: &'a ControlPlane) -> Self {
        let talos = Talos::start().await.unwrap();
        let talosconfig = plane.dir().join("talosconfig");
        talos.write_talosconfig(&talosconfig).unwrap();
        Self { plane, talos, talosconfig }
    }

    pub fn host(&self) -> HostBuilder<'a> {
        host(self.plane).cloud("talos", "").env("TALOSCONFIG", &self.talosconfig)
    }

    /// Boots the machine `w{number}`, registers its Node and returns the name.
    pub async fn join(&self, number: u8) -> String {
        let (name, ip) = (format!("w{number}"), format!("192.0.2.{number}"));
        self.talos.add(Machine::new(&name).ip(&ip).platform("nocloud"));
        self.plane.register(TestNode::new(&name).talos().ip(&ip)).await;
        name
    }

    pub async fn join_and_open(&self, number: u8) {
        self.plane.wait_open(&self.join(number).await).await;
    }
}
