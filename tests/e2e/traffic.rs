//! What keeps routes and balancers from harm, and what the host says when it leaves them alone.

mod balancers;
mod routes;

use k8s_openapi::api::core::v1::Event;
use kube::api::{Api, ListParams};
use serde_json::{Value, json};
use wasm_ccm_sim::hcloud::Hcloud;

use crate::hcloud::{host_for, member, project};
use crate::support::*;

const HCLOUD: &str = "source: builtin:hcloud";
const CLUSTER_CIDR: &str = "--cluster-cidr=10.244.0.0/16";

/// The Nodes `w1` to `wN` of the pool `web`, and a grant for the plugin `cloud`.
struct Site {
    plane: ControlPlane,
    cloud: Hcloud,
}

fn range(id: u64) -> String {
    format!("10.244.{id}.0/24")
}

impl Site {
    /// The project has one more server than there are Nodes.
    async fn start(nodes: u64) -> Self {
        let (plane, cloud) = tokio::join!(ControlPlane::start(), project(nodes + 1));
        let site = Self { plane, cloud };
        site.set_approvals(&[]).await;
        for id in 1..=nodes {
            site.join(id).await;
        }
        site
    }

    async fn join(&self, id: u64) {
        self.plane.register(member(id).label("pool", "web").pod_cidrs(&[&range(id)])).await;
    }

    async fn label(&self, id: u64, labels: Value) {
        self.plane.patch_node(&format!("w{id}"), json!({"metadata": {"labels": labels}})).await;
    }

    async fn set_approvals(&self, ids: &[&str]) {
        let grant = json!({"trust": ["any"], "roles": ["routes", "load-balancers"],
            "urls": [self.cloud.url()], "credentials": ["env:HCLOUD_TOKEN"],
            "env": ["HCLOUD_*", "ROBOT_*"]});
        let mut config = json!({"grants": {"cloud": grant}});
        if !ids.is_empty() {
            config["approve"] = json!(ids);
        }
        self.plane.set_host_config(&config.to_string()).await;
    }

    async fn apply(&self, manifest: &str, config: &str) {
        self.plane.apply_plugin("cloud", &format!("{HCLOUD}\n{manifest}"), config, None).await;
    }

    fn host(&self, args: &[&str]) -> Host {
        let host = host_for(&self.plane, &self.cloud).host_config_map();
        host.arg("--leader-elect=false").args(args).start()
    }

    /// Waits until a change is held on this many Nodes, and returns its ID. Fails at once if the
    /// harm is done instead.
    async fn wait_held(&self, nodes: usize, is_harmed: impl Fn() -> bool) -> String {
        let held = ListParams::default().fields("reason=ChangeHeld");
        eventually(&format!("a change to be held on {nodes} Nodes"), async || {
            assert!(!is_harmed(), "nothing was held: {:?}", self.cloud.writes());
            let events = Api::<Event>::all(self.plane.client()).list(&held).await.unwrap();
            let ids = events
                .into_iter()
                .filter_map(|it| Some(it.message?.rsplit_once(' ')?.1.to_owned()));
            ids.into_iter().find(|id| id.ends_with(&format!("-{nodes}")))
        })
        .await
    }

    /// Applies a version, and expects its trial to refuse it without a write.
    async fn assert_refused(&self, manifest: &str, config: &str, text: &str) {
        self.cloud.clear_log();
        self.apply(manifest, config).await;
        eventually(&format!("a refusal that says {text:?}"), async || {
            assert_eq!(self.cloud.writes(), [""; 0]);
            let events = self.plane.events("cloud").await.into_iter();
            let refusals = events.filter(|event| event.reason.as_deref() == Some("PluginRefused"));
            let messages: Vec<_> = refusals.filter_map(|event| event.message).collect();
            if messages.iter().any(|it| it.contains(text)) { Ok(()) } else { Err(messages) }
        })
        .await;
    }
}
