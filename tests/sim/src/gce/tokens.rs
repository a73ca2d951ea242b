//! The metadata server, and access tokens.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

use super::api::Request;
use super::error::Error;
use super::federation::{IMPERSONATION_PATH, STS_PATH};
use super::store::text;
use super::{HOST_ZONE, PROJECT, PROJECT_NUMBER};

pub const EXCHANGE_PATH: &str = "/v1/clusters/demo:generateToken";
pub const EXCHANGE_BODY: &str = r#"{"clusterId":"demo"}"#;
const ACCOUNT: &str = "ccm@demo-project.iam.gserviceaccount.com";
const GRANT_PATH: &str = "/token";
const EVERY_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
pub const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Tokens {
    /// With their scopes. Each begins with its origin: `metadata-`, `key-`, `exchanged-`, `federated-`
    /// or `impersonated-`. After `metadata-` comes the address at which the server was asked, which
    /// tells callers apart.
    pub issued: BTreeMap<String, String>,
    public_key: Vec<u8>,
    grant_url: String,
}

impl Tokens {
    pub fn trust(&mut self, private_key: &str, server: &str) -> String {
        let der = pem::parse(private_key).expect("a PEM block");
        let pair = RsaKeyPair::from_pkcs8(der.contents()).expect("an RSA key in PKCS #8");
        self.public_key = pair.public().as_ref().to_vec();
        self.grant_url = format!("{server}{GRANT_PATH}");
        let file = json!({
            "type": "service_account", "project_id": PROJECT, "client_email": ACCOUNT,
            "private_key_id": "1", "private_key": private_key, "token_uri": self.grant_url,
        });
        file.to_string()
    }

    /// Whether the request's token is good for an API. A service account may sign its own.
    pub fn check_scope(&self, request: &Request, api: &str, now: Timestamp) -> Result<(), Error> {
        let header = request.header("authorization").unwrap_or_default();
        let token = header.strip_prefix("Bearer ").unwrap_or_default();
        let self_signed = || {
            let claims = self.verify(token, now)?;
            let is_whole = claims["sub"] == ACCOUNT && claims["aud"].is_null();
            is_whole.then(|| text(&claims["scope"]).to_owned())
        };
        let scopes = self.issued.get(token).cloned().or_else(self_signed);
        let scopes = scopes.ok_or_else(|| Error::new(401, "authError", "Invalid Credentials"))?;
        let covers = |scope: &str| scope == EVERY_SCOPE || scope.ends_with(&format!("/auth/{api}"));
        if scopes.split(' ').any(covers) {
            return Ok(());
        }
        Err(Error::new(403, "insufficientPermissions", "The token has too few scopes."))
    }

    pub fn handle(&mut self, request: &Request, now: Timestamp) -> Result<String, Error> {
        match (request.method.as_str(), request.path.as_str()) {
            ("POST", GRANT_PATH) => {
                let scopes = self
                    .verify_grant(request, now)
                    .ok_or_else(|| Error::new(400, "invalid_grant", "Invalid JWT."))?;
                Ok(self.oauth_reply("key", &scopes))
            }
            ("POST", STS_PATH) => self.federate(request),
            ("POST", IMPERSONATION_PATH) => self.impersonate(request, now),
            ("POST", EXCHANGE_PATH) => {
                self.check_scope(request, "compute", now)?;
                if request.body != EXCHANGE_BODY.as_bytes() {
                    return Err(Error::invalid("The body names no known cluster."));
                }
                let token = self.issue("exchanged", EVERY_SCOPE);
                Ok(json!({"accessToken": token, "expireTime": now + LIFETIME}).to_string())
            }
            _ if request.header("metadata-flavor") == Some("Google") => self.metadata(request),
            _ => Err(Error::new(403, "forbidden", "Missing Metadata-Flavor:Google header.")),
        }
    }

    fn metadata(&mut self, request: &Request) -> Result<String, Error> {
        let (path, host) = (&request.path, request.header("host").unwrap_or_default());
        Ok(match path.strip_prefix("/computeMetadata/v1/").unwrap_or(path) {
            "/" => "computeMetadata/\n".into(),
            "project/project-id" => PROJECT.into(),
            "project/numeric-project-id" => PROJECT_NUMBER.into(),
            "instance/zone" => format!("projects/{PROJECT_NUMBER}/zones/{HOST_ZONE}"),
            "instance/hostname" => format!("controller.{HOST_ZONE}.c.{PROJECT}.internal"),
            "instance/network-interfaces/0/network" => {
                format!("projects/{PROJECT_NUMBER}/networks/default")
            }
            "instance/service-accounts/default/token" => {
                self.oauth_reply(&format!("metadata-{host}"), EVERY_SCOPE)
            }
            "instance/service-accounts/default/" => {
                json!({"email": "default", "scopes": [], "aliases": ["default"]}).to_string()
            }
            _ => return Err(Error::not_found(path)),
        })
    }

    /// Returns the scopes that were asked for.
    fn verify_grant(&self, request: &Request, now: Timestamp) -> Option<String> {
        let field = |name: &str| {
            let mut form = url::form_urlencoded::parse(&request.body);
            form.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let claims = self.verify(&field("assertion")?, now)?;
        // Google's Python library names the public endpoint as audience, whatever `token_uri` is.
        let audiences = [self.grant_url.as_str(), "https://oauth2.googleapis.com/token"];
        let valid = field("grant_type")? == "urn:ietf:params:oauth:grant-type:jwt-bearer"
            && audiences.contains(&text(&claims["aud"]));
        valid.then(|| text(&claims["scope"]).to_owned())
    }

    /// The claims of a current JWT that the service account has signed.
    fn verify(&self, jwt: &str, now: Timestamp) -> Option<Value> {
        let (signed, signature) = jwt.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.public_key);
        key.verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        let claims = URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        let (issued, expires) = (claims["iat"].as_i64()?, claims["exp"].as_i64()?);
        let valid = claims["iss"] == ACCOUNT
            && (issued..expires).contains(&now.as_second())
            && expires - issued <= 3600;
        valid.then_some(claims)
    }

    pub(super) fn oauth_reply(&mut self, origin: &str, scopes: &str) -> String {
        let (token, seconds) = (self.issue(origin, scopes), LIFETIME.as_secs());
        json!({"access_token": token, "expires_in": seconds, "token_type": "Bearer"}).to_string()
    }

    pub(super) fn issue(&mut self, origin: &str, scopes: &str) -> String {
        let token = format!("{origin}-{}", uuid::Uuid::new_v4());
        self.issued.insert(token.clone(), scopes.to_owned());
        token
    }
}
