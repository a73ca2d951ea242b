//! What Talos adds to a cluster whose machine config allows API access from Kubernetes.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use crate::{ControlPlane, NAMESPACE, eventually};

const PORT: u16 = 50000;
const ACCOUNTS: &str = "serviceaccounts.talos.dev";

impl ControlPlane {
    /// Creates the ServiceAccount resource and the API's EndpointSlice. Returns where the API is to listen.
    pub async fn allow_talos_api_access(&self, ip: IpAddr) -> SocketAddr {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let resource = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": ACCOUNTS},
            "spec": {
                "group": "talos.dev",
                "scope": "Namespaced",
                "names": {"kind": "ServiceAccount", "plural": "serviceaccounts"},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        });
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "talos-ipv4", "labels": {"kubernetes.io/service-name": "talos"}},
            "addressType": "IPv4",
            "ports": [{"name": "apid", "port": PORT}],
            "endpoints": [{"addresses": [ip]}],
        });
        let create = self.kubectl().args(["create", "--validate=false", "-f", "-"]);
        create.stdin(format!("{resource}\n{slice}")).ok().await;
        eventually("the Talos resource to be served", async || {
            self.kubectl().args(["get", ACCOUNTS]).run().await.status.success()
        })
        .await;
        SocketAddr::new(ip, PORT)
    }

    /// Waits for a Talos ServiceAccount, and answers it with a Secret of the same name.
    /// `talosconfig` is given the endpoints and the roles.
    pub async fn answer_talos_service_account(
        &self,
        talosconfig: impl FnOnce(Option<Vec<String>>, Vec<String>) -> String,
    ) {
        let path = format!("/apis/talos.dev/v1alpha1/namespaces/{NAMESPACE}/serviceaccounts");
        let account = eventually("a Talos ServiceAccount", async || {
            let request = http::Request::get(&path).body(Vec::new()).ok()?;
            self.client().request::<Value>(request).await.ok()?["items"].get(0).cloned()
        })
        .await;
        let roles = serde_json::from_value(account["spec"]["roles"].clone()).expect("roles");
        let config = talosconfig(Some(vec!["talos.default".into()]), roles);
        let name = account["metadata"]["name"].as_str().expect("a name");
        self.apply_secret(name, &[("config", &config)]).await;
    }
}
