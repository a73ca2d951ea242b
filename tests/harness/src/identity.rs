//! Who calls the API server, and at which address.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::config::KubeConfigOptions;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::pki::Authority;
use crate::{ControlPlane, Scratch};

/// A cluster's current authority, and the kubeconfigs to write again when that changes.
pub(crate) struct Trust {
    pub authority: Authority,
    pub kubeconfigs: Vec<(String, SocketAddr, User)>,
}

#[derive(Clone)]
pub(crate) enum User {
    Certificate { name: String, group: String },
    Token(String),
}

/// Credentials for one control plane.
#[derive(Clone)]
pub struct Identity {
    pub(crate) scratch: Arc<Scratch>,
    pub(crate) trust: Arc<Mutex<Trust>>,
    pub(crate) server: SocketAddr,
    pub(crate) user: User,
}

impl Identity {
    /// The same credentials, sent to another address such as a [`crate::Proxy`].
    pub fn via(mut self, address: SocketAddr) -> Self {
        self.server = address;
        self
    }

    /// Writes a kubeconfig that lasts as long as the control plane, and follows
    /// [`ControlPlane::rotate_ca`].
    pub fn kubeconfig(&self) -> PathBuf {
        let name = format!("kubeconfig-{:08x}", fastrand::u32(..));
        let mut trust = self.trust.lock();
        trust.kubeconfigs.push((name.clone(), self.server, self.user.clone()));
        self.scratch.write(&name, trust.kubeconfig(self.server, &self.user).to_string())
    }

    /// A client for the authority as it is now.
    pub async fn client(&self) -> kube::Client {
        self.client_for(None).await
    }

    pub(crate) async fn client_for(&self, server_name: Option<&str>) -> kube::Client {
        crate::pki::install_tls_provider();
        let document = self.trust.lock().kubeconfig(self.server, &self.user);
        let kubeconfig = serde_json::from_value(document).expect("a valid kubeconfig");
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.expect("a usable kubeconfig");
        config.proxy_url = None;
        config.tls_server_name = server_name.map(str::to_owned);
        kube::Client::try_from(config).expect("build a client")
    }
}

impl Trust {
    pub fn kubeconfig(&self, server: SocketAddr, user: &User) -> Value {
        let user = match user {
            User::Token(token) => json!({"token": token}),
            User::Certificate { name, group } => {
                let credential = self.authority.client(name, group);
                json!({
                    "client-certificate-data": BASE64_STANDARD.encode(credential.certificate),
                    "client-key-data": BASE64_STANDARD.encode(credential.key),
                })
            }
        };
        let authority = self.authority.credential().certificate;
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": user}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": BASE64_STANDARD.encode(authority),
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
        Identity {
            user: User::Certificate { name: name.into(), group: group.into() },
            ..self.admin()
        }
    }

    /// A node's own credentials, limited by the Node authorizer and NodeRestriction.
    pub fn kubelet(&self, node: &str) -> Identity {
        self.user(&format!("system:node:{node}"), "system:nodes")
    }

    /// Whoever presents this token. One that the server does not know gets 401.
    pub fn bearer(&self, token: &str) -> Identity {
        Identity { user: User::Token(token.into()), ..self.admin() }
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
