//! A real OCI registry on loopback.

use serde_json::json;
use tokio::net::TcpStream;

use crate::{Port, Process, Scratch, eventually, tool};

const USER: &str = "pusher";
const PASSWORD: &str = "registry-password";
/// The password under bcrypt, the only hash that the registry reads.
const HASH: &str = "$2b$04$UlO0pG5YGQhZ1TSMeqbaJ.LItlhxf7QqNndqVP5LPyFkiTRsEWfRm";

/// `docker-registry`, over plain HTTP. It stops when dropped.
pub struct Registry {
    _process: Process,
    port: Port,
    _storage: Scratch,
}

impl Registry {
    /// Open to anyone.
    pub async fn start() -> Self {
        Self::launch(false).await
    }

    /// Open only to [`Registry::LOGIN`].
    pub async fn with_password() -> Self {
        Self::launch(true).await
    }

    pub const LOGIN: (&str, &str) = (USER, PASSWORD);

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> String {
        self.port.address().to_string()
    }

    /// The login as Docker's `config.json`, which a pull secret holds as `.dockerconfigjson`.
    pub fn docker_config(&self) -> String {
        json!({"auths": {self.host(): {"username": USER, "password": PASSWORD}}}).to_string()
    }

    async fn launch(guarded: bool) -> Self {
        let (port, storage) = (Port::reserve(), Scratch::create());
        let mut config = json!({
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": storage.path().join("data")}},
            "http": {"addr": port.address().to_string()},
        });
        if guarded {
            let path = storage.write("htpasswd", format!("{USER}:{HASH}\n"));
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": path}});
        }
        let config = storage.write("config.yaml", config.to_string());
        let process = tool("docker-registry").arg("serve").arg(config).spawn();
        eventually("the registry to listen", async || {
            process.assert_running();
            TcpStream::connect(port.address()).await
        })
        .await;
        Self { _process: process, port, _storage: storage }
    }
}
