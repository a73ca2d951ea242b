//! `[Global]` and `clouds.yaml`, and the login that they describe. The host carries it out.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wasm_ccm_sdk::login::{Login, Place, Proof, Step, slot};
use wasm_ccm_sdk::{Credential, Endpoint, files, settings};

use crate::cloud::{KEYSTONE, NEUTRON, NOVA, OCTAVIA};
use crate::config::File;

/// Each key of `[Global]`, and where a cloud of `clouds.yaml` has the same.
const KEYS: [(&str, &str); 25] = [
    ("auth-url", "/auth/auth_url"),
    ("user-id", "/auth/user_id"),
    ("username", "/auth/username"),
    ("password", "/auth/password"),
    ("tenant-id", "/auth/project_id"),
    ("tenant-name", "/auth/project_name"),
    ("domain-id", "/auth/domain_id"),
    ("domain-name", "/auth/domain_name"),
    ("tenant-domain-id", "/auth/project_domain_id"),
    ("tenant-domain-name", "/auth/project_domain_name"),
    ("user-domain-id", "/auth/user_domain_id"),
    ("user-domain-name", "/auth/user_domain_name"),
    ("trust-id", "/auth/trust_id"),
    ("trustee-id", ""),
    ("trustee-password", ""),
    ("application-credential-id", "/auth/application_credential_id"),
    ("application-credential-name", "/auth/application_credential_name"),
    ("application-credential-secret", "/auth/application_credential_secret"),
    ("token", "/auth/token"),
    ("region", "/region_name"),
    ("os-endpoint-type", "/endpoint_type"),
    ("ca-file", "/cacert"),
    ("cert-file", "/cert"),
    ("key-file", "/key"),
    ("tls-insecure", ""),
];

/// Secrets are the host's stand-ins.
pub struct Settings(BTreeMap<&'static str, String>);

impl Settings {
    pub fn read(file: &File) -> Result<Self, String> {
        let (path, name) = (file.text("global", "clouds-file"), file.text("global", "cloud"));
        let cloud = match file.switch("global", "use-clouds")? {
            Some(true) => read_cloud(path, name.or_else(|| settings::env("OS_CLOUD")))?,
            _ => Value::Null,
        };
        let value = |&(key, pointer)| {
            let inherited = || match cloud.pointer(pointer)? {
                Value::String(text) if !text.is_empty() => Some(text.clone()),
                Value::Number(number) => Some(number.to_string()),
                _ => None,
            };
            Some((key, file.text("global", key).or_else(inherited)?))
        };
        Ok(Self(KEYS.iter().filter_map(value).collect()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn endpoints(&self) -> Result<Vec<Endpoint>, String> {
        let url = self.get("auth-url").ok_or("[Global] needs auth-url, the URL of Keystone")?;
        let url = url.trim_end_matches('/').trim_end_matches("/v3").trim_end_matches("/v2.0");
        let (auth, secret) = self.auth()?;
        let step = Step::post(format!("{url}/v3/auth/tokens"))
            .json(json!({"auth": auth}))
            .take("token", Place::header("x-subject-token"))
            .expires_at(Place::json("/token/expires_at"));
        let finish = |mut endpoint: Endpoint, proof| {
            let files =
                [("ca", "ca-file"), ("client-cert", "cert-file"), ("client-key", "key-file")];
            for (option, path) in files.iter().filter_map(|it| Some((it.0, self.get(it.1)?))) {
                endpoint = endpoint.option(option, format!("file:{path}"));
            }
            if self.get("tls-insecure") == Some("true") {
                endpoint = endpoint.option("insecure", "true");
            }
            let mut credential = Credential::described(proof).login(Login::new(step.clone()));
            // An application credential's ID is replaced together with its secret.
            for (name, value) in [("secret", Some(secret)), ("id", self.credential_id())] {
                if let Some(value) = value {
                    credential = credential.secret(name, [format!("value:{value}")]);
                }
            }
            endpoint.credential(credential)
        };
        let proof = Proof::header("x-auth-token", slot("token"));
        // A token may ask Keystone about itself, and so learns its project and catalog.
        let about_itself = proof.clone().and_header("x-subject-token", slot("token"));
        let keystone = finish(Endpoint::new(KEYSTONE, [format!("{url}/v3")]), about_itself);
        let others =
            [NOVA, NEUTRON, OCTAVIA].map(|it| finish(Endpoint::discovered(it), proof.clone()));
        Ok([keystone].into_iter().chain(others).collect())
    }

    fn credential_id(&self) -> Option<&str> {
        self.get("application-credential-secret").and(self.get("application-credential-id"))
    }

    /// The login's `auth`, and what fills its slot `secret`.
    fn auth(&self) -> Result<(Value, &str), String> {
        let by = |method: &str, fields| json!({"identity": {"methods": [method], method: fields}});
        let password = self.get("trustee-password").or(self.get("password"));
        let (mut auth, secret) = if let Some(password) = password {
            let mut user = self.user()?;
            user["password"] = slot("secret");
            (by("password", json!({"user": user})), password)
        } else if let Some(secret) = self.get("application-credential-secret") {
            let mut fields = match (self.credential_id(), self.get("application-credential-name")) {
                (Some(_), _) => json!({"id": slot("id")}),
                (None, Some(name)) => json!({"name": name, "user": self.user()?}),
                (None, None) => return Err("[Global] needs application-credential-id".into()),
            };
            fields["secret"] = slot("secret");
            // It has a scope of its own, and Keystone refuses any other.
            return Ok((by("application_credential", fields), secret));
        } else {
            let missing = "[Global] needs application-credential-secret, password or token";
            (by("token", json!({"id": slot("secret")})), self.get("token").ok_or(missing)?)
        };
        auth["scope"] = match (self.get("trust-id"), self.get("tenant-id"), self.get("tenant-name"))
        {
            (Some(id), ..) => json!({"OS-TRUST:trust": {"id": id}}),
            (_, Some(id), _) => json!({"project": {"id": id}}),
            (.., Some(name)) => {
                json!({"project": {"name": name, "domain": self.domain("tenant-")}})
            }
            _ => return Ok((auth, secret)),
        };
        Ok((auth, secret))
    }

    fn user(&self) -> Result<Value, String> {
        match (self.get("trustee-id").or(self.get("user-id")), self.get("username")) {
            (Some(id), _) => Ok(json!({"id": id})),
            (None, Some(name)) => Ok(json!({"name": name, "domain": self.domain("user-")})),
            (None, None) => Err("[Global] needs username or user-id".into()),
        }
    }

    fn domain(&self, owner: &str) -> Value {
        let keys = [(owner, "id"), (owner, "name"), ("", "id"), ("", "name")];
        let given = |(owner, by): (&str, &str)| {
            Some(json!({by: self.get(&format!("{owner}domain-{by}"))?}))
        };
        keys.into_iter().find_map(given).unwrap_or(json!({"id": "default"}))
    }
}

fn read_cloud(path: Option<String>, name: Option<String>) -> Result<Value, String> {
    let usual = ["env-file:OS_CLIENT_CONFIG_FILE", "file:/etc/openstack/clouds.yaml"];
    let sources = path.map_or(usual.map(String::from).into(), |path| vec![format!("file:{path}")]);
    let read = |source: &String| files::read(source, &["application_credential_id"]).transpose();
    let missing =
        || format!("{} does not exist: mount it, or set clouds-file", sources.join(" or "));
    let file: Value = sources.iter().find_map(read).ok_or_else(missing)??;
    let clouds = file["clouds"].as_object().ok_or("clouds.yaml has no `clouds`")?;
    let cloud = match name {
        Some(name) => clouds.get(&name),
        None if clouds.len() == 1 => clouds.values().next(),
        None => None,
    };
    let names: Vec<_> = clouds.keys().collect();
    cloud.cloned().ok_or(format!("set cloud in [Global] to one of those in clouds.yaml: {names:?}"))
}
