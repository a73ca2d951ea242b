//! The OpenStack provider against real Keystone, Nova, Neutron and Octavia.
//!
//! `./dev openstack` starts those and runs these tests side by side, each in a project of its own.

mod balancers;
mod front;
mod nodes;
mod project;
mod routes;

use std::ops::Deref;

use serde_json::Value;

use self::front::Front;
use self::project::Project;
use crate::support::*;

/// Deletes at the first chance, so that a Node which stays is not just waiting.
const HASTY: &str = "lifecycle: {gracePeriod: 0s, confirmAfter: 0s}\n";

/// A control plane, its project, and the proxy through which its host reaches OpenStack.
struct Cluster {
    plane: ControlPlane,
    project: Project,
    front: Front,
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Cluster {
    async fn start() -> Self {
        let (plane, project) = tokio::join!(ControlPlane::start(), Project::new());
        Self { front: Front::start(&plane).await, plane, project }
    }

    /// A `cloud.conf` whose `[Global]` goes on with `rest`.
    fn config(&self, rest: &str) -> String {
        let (url, ca) = (self.front.keystone(), self.dir().join("ca.crt"));
        format!(
            "[Global]\nauth-url = {url}\nregion = RegionOne\nca-file = {}\n{rest}",
            ca.display()
        )
    }

    fn host(&self, rest: &str) -> HostBuilder<'_> {
        host(self).cloud("openstack", &self.config(rest)).arg("--leader-elect=false")
    }
}

fn id(object: &Value) -> &str {
    object["id"].as_str().unwrap_or_else(|| panic!("{object} has no ID"))
}

/// The Node that the server's kubelet registers.
fn node_of(server: &Value) -> TestNode {
    TestNode::new(server["name"].as_str().unwrap()).system_uuid(id(server))
}

fn address_of(server: &Value) -> &str {
    server["addresses"]["nodes"][0]["addr"].as_str().unwrap()
}
