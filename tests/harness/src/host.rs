//! The real `wasm-ccm` binary, run against a test control plane.

use std::ffi::OsStr;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::control_plane::ADMIN_TOKEN;
use crate::wait::PATIENCE;
use crate::{
    Cmd, ControlPlane, HOST_CONFIG_MAP, Identity, Metrics, NAMESPACE, Port, Process, eventually,
};

/// Where every host of this binary keeps compiled plugins, so that all tests together compile each once.
pub fn plugin_cache(binary: impl AsRef<Path>) -> PathBuf {
    binary.as_ref().with_file_name("plugin-cache")
}

/// A host about to start. A flag given here replaces the default of the same name.
#[must_use]
pub struct HostBuilder<'a> {
    plane: &'a ControlPlane,
    command: Cmd,
    identity: Identity,
    args: Vec<String>,
    plugin_cache: String,
    dead_end: Port,
}

impl HostBuilder<'_> {
    pub fn arg(self, arg: impl AsRef<str>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command = self.command.env(name, value);
        self
    }

    /// Replaces the default, the user `wasm-ccm` who may do anything.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = identity;
        self
    }

    /// Reaches the API server through another address, such as a [`crate::Proxy`].
    pub fn via(mut self, address: std::net::SocketAddr) -> Self {
        self.identity = self.identity.via(address);
        self
    }

    /// `--cloud-provider`, and `--cloud-config` with this text unless it is empty.
    pub fn cloud(self, provider: &str, config: &str) -> Self {
        let host = self.arg(format!("--cloud-provider={provider}"));
        if config.is_empty() { host } else { host.file_flag("--cloud-config", config) }
    }

    /// `--host-config` with this text.
    pub fn host_config(self, yaml: &str) -> Self {
        self.file_flag("--host-config", yaml)
    }

    /// Watches plugins, and the config that [`ControlPlane::set_host_config`] writes, through the API.
    pub fn host_config_map(self) -> Self {
        self.args([
            format!("--host-config-map={HOST_CONFIG_MAP}"),
            format!("--plugin-namespace={NAMESPACE}"),
        ])
    }

    fn file_flag(self, flag: &str, contents: &str) -> Self {
        let path = self.plane.write_file(&format!("config-{:08x}", fastrand::u32(..)), contents);
        self.arg(format!("{flag}={}", path.display()))
    }

    /// Starts it, and waits for nothing.
    pub fn start(self) -> Host {
        let port = Port::reserve();
        let kubeconfig = self.identity.kubeconfig().display().to_string();
        let defaults = [
            ("--kubeconfig", kubeconfig.clone()),
            ("--authentication-kubeconfig", kubeconfig.clone()),
            ("--authorization-kubeconfig", kubeconfig),
            ("--bind-address", "127.0.0.1".to_owned()),
            ("--secure-port", port.number().to_string()),
            ("--plugin-cache-dir", self.plugin_cache),
        ];
        let is_given = |flag: &str| self.args.iter().any(|arg| arg.split('=').next() == Some(flag));
        let defaults = defaults.iter().filter(|(flag, _)| !is_given(flag));
        let process = self
            .command
            .args(defaults.map(|(flag, value)| format!("{flag}={value}")))
            .args(&self.args)
            .spawn();
        let given_port =
            self.args.iter().find_map(|arg| arg.strip_prefix("--secure-port=")?.parse().ok());
        Host {
            process,
            port: given_port.unwrap_or(port.number()),
            _reserved: vec![port, self.dead_end],
        }
    }
}

/// A running host. Logs, signals and resource readings come from its [`Process`].
pub struct Host {
    process: Process,
    port: u16,
    _reserved: Vec<Port>,
}

/// An answer from the host's HTTPS port.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Host {
    pub fn builder(binary: impl AsRef<Path>, plane: &ControlPlane) -> HostBuilder<'_> {
        let binary = binary.as_ref();
        let dead_end = Port::reserve();
        HostBuilder {
            plane,
            // A test that forgets to set its endpoints must not reach a real metadata server.
            command: Cmd::new(binary)
                .current_dir(plane.dir())
                .env("GCE_METADATA_HOST", dead_end.address().to_string()),
            identity: plane.user("wasm-ccm", "system:masters"),
            args: Vec::new(),
            plugin_cache: plugin_cache(binary).display().to_string(),
            dead_end,
        }
    }

    /// A host that was started some other way and serves on this port of 127.0.0.1.
    pub fn adopt(process: Process, port: u16) -> Self {
        Self { process, port, _reserved: Vec::new() }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// An anonymous request. Waits until the port answers.
    pub async fn get(&self, path: &str) -> Reply {
        self.request(path, None).await
    }

    pub async fn get_with_token(&self, path: &str, token: &str) -> Reply {
        self.request(path, Some(token)).await
    }

    pub async fn wait_ready(&self) {
        self.wait_readyz("to be ready", |reply| reply.status == 200).await;
    }

    /// Waits until `/readyz` fails with a reason that contains `text`, and returns its body.
    pub async fn wait_not_ready(&self, text: &str) -> String {
        let what = format!("to be not ready because of {text:?}");
        self.wait_readyz(&what, |reply| reply.status != 200 && reply.body.contains(text)).await
    }

    /// Scrapes `/metrics` as the administrator.
    pub async fn metrics(&self) -> Metrics {
        let reply = self.get_with_token("/metrics", ADMIN_TOKEN).await;
        assert_eq!(reply.status, 200, "/metrics: {}", reply.body);
        Metrics(reply.body)
    }

    async fn wait_readyz(&self, what: &str, condition: impl Fn(&Reply) -> bool) -> String {
        eventually(&format!("the host {what}"), async || {
            let reply = self.get("/readyz").await;
            if condition(&reply) { Ok(reply.body) } else { Err(reply) }
        })
        .await
    }

    async fn request(&self, path: &str, token: Option<&str>) -> Reply {
        crate::pki::install_tls_provider();
        // The host signs its own certificate, and a kubelet's probe does not check it either.
        let client = reqwest::Client::builder()
            .no_proxy()
            .danger_accept_invalid_certs(true)
            .timeout(PATIENCE);
        let client = client.build().expect("build an HTTPS client");
        eventually(&format!("the host to answer {path}"), async || -> reqwest::Result<Reply> {
            self.assert_running();
            let mut request = client.get(format!("https://127.0.0.1:{}{path}", self.port));
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            let response = request.send().await?;
            Ok(Reply { status: response.status().as_u16(), body: response.text().await? })
        })
        .await
    }
}

impl Deref for Host {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
