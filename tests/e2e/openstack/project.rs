//! A project with one user, who is a plain member, and what that user does by hand.

use std::time::Duration;

use serde_json::{Value, json};

use super::id;
use crate::support::*;

pub const PASSWORD: &str = "a \"long\" pass; word#\\";
/// Many tests boot servers at once, and each balancer is one more.
pub const SLOW: Duration = Duration::from_secs(600);

/// The first segment of a path here, and the port and path that it stands for.
pub const SERVICES: [(&str, u16, &str); 6] = [
    ("identity", 5000, "/v3"),
    ("brief-identity", 5001, "/v3"),
    ("compute", 8774, "/v2.1"),
    ("network", 9696, "/v2.0"),
    ("balancing", 9876, "/v2/lbaas"),
    ("image", 9292, "/v2"),
];

#[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
pub fn client() -> reqwest::Client {
    assert!(std::env::var_os("WASM_CCM_TEST_OPENSTACK").is_some(), "run this with ./dev openstack");
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The services close idle connections without warning.
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
}

pub struct Session {
    client: reqwest::Client,
    token: String,
}

impl Session {
    async fn login(name: &str, password: &str) -> Self {
        let named = json!({"name": name, "domain": {"id": "default"}});
        let user = json!({"name": name, "domain": {"id": "default"}, "password": password});
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        let body = json!({"auth": {"identity": identity, "scope": {"project": named}}});
        let client = client();
        let reply = client.post("http://127.0.0.1:5000/v3/auth/tokens").json(&body).send().await;
        let reply = reply.unwrap().error_for_status().unwrap();
        Self { client, token: reply.headers()["x-subject-token"].to_str().unwrap().into() }
    }

    fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let (service, rest) = path.split_once('/').unwrap();
        let (_, port, base) = SERVICES.iter().find(|it| it.0 == service).unwrap();
        let url = format!("http://127.0.0.1:{port}{base}/{rest}");
        self.client.request(method.parse().unwrap(), url).header("x-auth-token", &self.token)
    }

    /// What the reply holds under its one key; null if it is empty, or for a `GET` of what is gone.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let request = self.request(method, path);
        let reply =
            if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        if method == "GET" && status == 404 {
            return Value::Null;
        }
        assert!(status.is_success(), "{method} {path}: {status} {text}");
        let fields: serde_json::Map<_, _> = serde_json::from_str(&text).unwrap_or_default();
        let is_beside = |key: &str| key.ends_with("links") || ["first", "schema"].contains(&key);
        fields.into_iter().find(|(key, _)| !is_beside(key)).unwrap_or_default().1
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await).unwrap()
    }

    pub async fn create(&self, path: &str, fields: Value) -> Value {
        let kind = path.rsplit('/').next().unwrap().strip_suffix('s').unwrap().replace('-', "_");
        self.call("POST", path, json!({kind: fields})).await
    }

    /// Asks once a second, since each request costs the services much.
    pub async fn wait(&self, path: &str, what: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        eventually_within(SLOW, &format!("{path} {what}"), async || {
            let object = self.get(path).await;
            if is_so(&object) {
                return Ok(object);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            Err(object)
        })
        .await
    }

    pub async fn revoke(&self, token: &str) {
        let request =
            self.request("DELETE", "identity/auth/tokens").header("x-subject-token", token);
        request.send().await.unwrap().error_for_status().unwrap();
    }
}

pub struct Project {
    pub id: String,
    pub name: String,
    pub user: String,
    member: Session,
}

impl std::ops::Deref for Project {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.member
    }
}

/// The network `nodes`, with a router to the network `public`.
pub struct Network {
    pub id: String,
    pub subnet: String,
    pub router: String,
    pub public: String,
}

impl Project {
    pub async fn new() -> Self {
        let (admin, name) =
            (Session::login("admin", "secret").await, format!("p{}", fastrand::u32(..)));
        let project = admin.create("identity/projects", json!({"name": name})).await;
        let user =
            admin.create("identity/users", json!({"name": name, "password": PASSWORD})).await;
        let role = admin.get("identity/roles?name=member").await;
        let (project, user) = (id(&project).to_owned(), id(&user).to_owned());
        let grant = format!("identity/projects/{project}/users/{user}/roles/{}", id(&role[0]));
        admin.call("PUT", &grant, Value::Null).await;
        Self { member: Session::login(&name, PASSWORD).await, id: project, name, user }
    }

    pub async fn application_credential(&self) -> Value {
        let path = format!("identity/users/{}/application_credentials", self.user);
        self.create(&path, json!({"name": format!("ccm-{}", fastrand::u32(..))})).await
    }

    /// The lines of `[Global]` for a new application credential.
    pub async fn login(&self) -> String {
        let credential = self.application_credential().await;
        let (id, secret) = (id(&credential), &credential["secret"]);
        format!("application-credential-id = {id}\napplication-credential-secret = {secret}\n")
    }

    pub async fn network(&self) -> Network {
        let create = async |path, fields| id(&self.create(path, fields).await).to_owned();
        let public = id(&self.get("network/networks?name=public").await[0]).to_owned();
        let network = create("network/networks", json!({"name": "nodes"})).await;
        let range = json!({"network_id": network, "cidr": "10.0.0.0/24", "ip_version": 4});
        let subnet = create("network/subnets", range).await;
        let gateway = json!({"external_gateway_info": {"network_id": public}});
        let router = create("network/routers", gateway).await;
        let path = format!("network/routers/{router}/add_router_interface");
        self.call("PUT", &path, json!({"subnet_id": subnet})).await;
        Network { id: network, subnet, router, public }
    }

    pub async fn boot(&self, network: &Network, name: &str) -> Value {
        let image = self.get("image/images").await;
        let fields = json!({"name": name, "flavorRef": "1", "imageRef": id(&image[0]),
            "networks": [{"uuid": network.id}]});
        let server = self.create("compute/servers", fields).await;
        let path = format!("compute/servers/{}", id(&server));
        let server = self.wait(&path, "to be built", |it| it["status"] != "BUILD").await;
        assert_eq!(server["status"], "ACTIVE", "{server}");
        server
    }

    pub async fn destroy(&self, server: &Value) {
        let path = format!("compute/servers/{}", id(server));
        self.call("DELETE", &path, Value::Null).await;
        self.wait(&path, "to be gone", Value::is_null).await;
    }

    pub async fn port_of(&self, server: &Value) -> Value {
        self.list(&format!("network/ports?device_id={}", id(server))).await.remove(0)
    }
}
