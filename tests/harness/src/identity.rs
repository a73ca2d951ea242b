//! Who calls the API server, and at which address.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::config::KubeConfigOptions;
use serde_json::{Value, json};

use crate::pki::Credential;
use crate::{ControlPlane, Scratch};

/// Credentials for one control plane.
#[derive(Clone)]
pub struct Identity {
    pub(crate) scratch: Arc<Scratch>,
    pub(crate) authority: String,
    pub(crate) server: SocketAddr,
    /// The `user` section of a kubeconfig.
    pub(crate) user: Value,
}

impl Identity {
    /// The same credentials, sent to another address such as a [`crate::Proxy`].
    pub fn via(mut self, address: SocketAddr) -> Self {
        self.server = address;
        self
    }

    /// Writes a kubeconfig that lasts as long as the control plane.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch
            .write(&format!("kubeconfig-{:08x}", fastrand::u32(..)), self.document().to_string())
    }

    pub async fn client(&self) -> kube::Client {
        crate::pki::install_tls_provider();
        let kubeconfig = serde_json::from_value(self.document()).expect("a valid kubeconfig");
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.expect("a usable kubeconfig");
        config.proxy_url = None;
        kube::Client::try_from(config).expect("build a client")
    }

    pub(crate) fn with_certificate(mut self, credential: &Credential) -> Self {
        self.user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&credential.certificate),
            "client-key-data": BASE64_STANDARD.encode(&credential.key),
        });
        self
    }

    fn document(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": self.user}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{}", self.server),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.authority),
            }}],
        })
    }
}

impl ControlPlane {
    /// The user `admin`, who may do anything.
    pub fn admin(&self) -> Identity {
        self.admin.clone()
    }

    /// Any user, by client certificate. The group `system:masters` may do anything.
    pub fn user(&self, name: &str, group: &str) -> Identity {
        self.admin().with_certificate(&self.authority.client(name, group))
    }

    /// A node's own credentials, limited by the Node authorizer and NodeRestriction.
    pub fn kubelet(&self, node: &str) -> Identity {
        self.user(&format!("system:node:{node}"), "system:nodes")
    }

    /// Whoever presents this token. One that the server does not know gets 401.
    pub fn bearer(&self, token: &str) -> Identity {
        Identity { user: json!({"token": token}), ..self.admin() }
    }

    /// A token of an existing ServiceAccount.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let request: TokenRequest =
            serde_json::from_value(json!({"spec": {"audiences": []}})).expect("a request");
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), namespace);
        let reply = accounts.create_token_request(name, &Default::default(), &request).await;
        let reply = serde_json::to_value(reply.expect("request a token")).expect("a reply in JSON");
        reply["status"]["token"].as_str().expect("a token").to_owned()
    }
}
