//! The credential formats: from what the operator provides to what a request carries.

pub mod google;
mod proxmox;
pub mod refresh;
pub mod source;
mod talos;

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, header};
use serde::de::DeserializeOwned;
use url::Url;
use wasm_ccm_base::text;
use wasm_ccm_config::grant::{Denial, Grant, covers};
use wasm_ccm_contract::LoadError;
use wasm_ccm_contract::{Endpoint, Failure, FailureKind, Pairs};

use self::source::{Found, Part};
use crate::Connector;
use crate::dial::{Dialer, ExchangeError, Message, Reply, secret_header};
use crate::redact::Redactor;
use crate::throttle::asked_delay;
use crate::tls::{Tls, Trust};
use crate::urls::GrantedUrls;

/// The entry of a grant's `credentials` that lets a plugin decide whose certificate is good.
const INSECURE: &str = "tls:insecure";
const LARGEST_TOKEN_REPLY: usize = 64 << 10;

const KINDS: [&str; 6] =
    ["bearer", "basic", "google", "proxmox-token", "proxmox-password", "talos"];

enum Kind {
    None,
    Bearer,
    Basic,
    Google { token_url: Option<Url> },
    ProxmoxToken,
    ProxmoxPassword,
    Talos,
}

/// How the host and one endpoint prove themselves to each other, checked against the grant.
pub struct Credential {
    kind: Kind,
    /// With the `ca`, if there is one.
    pub parts: Vec<Part>,
    insecure: bool,
    urls: Vec<Url>,
    granted: GrantedUrls,
}

/// What the sources held at one time, by the name of the part.
#[derive(Clone, PartialEq, Eq)]
pub struct Material(pub BTreeMap<String, Found>);

/// What follows from the material without asking anyone.
pub struct Link {
    pub dialer: Dialer,
    pub urls: Vec<Url>,
    pub facts: Pairs,
    /// The end of the client certificate.
    pub valid_until: Option<jiff::Timestamp>,
}

/// What goes into each request.
#[derive(Default)]
pub struct Token {
    pub headers: HeaderMap,
    pub redactor: Redactor,
    pub lifetime: Option<Duration>,
}

impl Credential {
    pub fn grant(plugin: &str, wanted: &Endpoint, grant: &Grant) -> Result<Self, LoadError> {
        let granted = GrantedUrls::new(plugin, grant)?;
        let urls: Vec<_> =
            wanted.urls.iter().map(|url| granted.admit(url)).collect::<Result<_, _>>()?;
        let (kind, mut parts) = match &wanted.credential {
            None => (Kind::None, Vec::new()),
            Some(credential) => kind_and_parts(plugin, credential, grant, &granted)?,
        };
        let insecure = match option(&wanted.options, "insecure") {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err(LoadError::Invalid("insecure must be true or false".into())),
        };
        let ca = option(&wanted.options, "ca")
            .map(|source| Part::grant(plugin, "ca", &[source.to_owned()], grant))
            .transpose()?;
        if matches!(kind, Kind::Talos) {
            if insecure || ca.is_some() || urls.iter().any(|url| url.scheme() != "https") {
                return Err(LoadError::Invalid(
                    "a talosconfig works over https:// only, and without ca or insecure".into(),
                ));
            }
        } else if urls.is_empty() {
            return Err(LoadError::Invalid("it has no URL".into()));
        }
        let plugin_decides = insecure || ca.as_ref().is_some_and(Part::is_plugins);
        if plugin_decides
            && parts.iter().any(Part::is_operators)
            && !covers(&grant.credentials, INSECURE)
        {
            return Err(LoadError::Denied(Denial {
                plugin: plugin.into(),
                action: "sending a credential to a server that only the plugin vouches for".into(),
                field: "credentials",
                entry: INSECURE.into(),
            }));
        }
        parts.extend(ca);
        Ok(Self { kind, parts, insecure, urls, granted })
    }

    /// Whether a new token can be had from the same material.
    pub fn is_issued(&self) -> bool {
        matches!(self.kind, Kind::Google { .. } | Kind::ProxmoxPassword)
    }

    pub fn link(&self, connector: &Connector, material: &Material) -> Result<Link, Failure> {
        if matches!(self.kind, Kind::Talos) {
            return talos::link(connector, material, &self.urls, &self.granted);
        }
        let trust = if self.insecure {
            Trust::AcceptAnyCertificate
        } else if material.0.contains_key("ca") {
            Trust::from_pem(material.text("ca")?).map_err(|why| material.unusable("ca", why))?
        } else {
            Trust::Public
        };
        let dialer = Dialer::new(connector, Tls { trust, identity: None });
        let urls = match self.kind {
            Kind::Google { .. } => google::urls(material, &self.urls, &self.granted)?,
            _ => self.urls.clone(),
        };
        Ok(Link { dialer, urls, facts: Vec::new(), valid_until: None })
    }

    pub async fn token(
        &self,
        connector: &Connector,
        material: &Material,
        link: &Link,
    ) -> Result<Token, Failure> {
        let mut token = Token::default();
        match &self.kind {
            Kind::None | Kind::Talos => {}
            Kind::Bearer => token.set(header::AUTHORIZATION, "Bearer ", material.line("token")?)?,
            Kind::Basic => {
                let (user, password) = (material.line("username")?, material.line("password")?);
                token.redactor.add(user);
                token.redactor.add(password);
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                token.set(header::AUTHORIZATION, "Basic ", &pair)?;
            }
            Kind::ProxmoxToken => {
                let (id, secret) = (material.line("id")?, material.line("secret")?);
                token.redactor.add(id);
                token.set(header::AUTHORIZATION, &format!("PVEAPIToken={id}="), secret)?;
            }
            Kind::ProxmoxPassword => return proxmox::log_in(material, link).await,
            Kind::Google { token_url } => {
                return google::token(connector, material, token_url.as_ref(), &self.granted).await;
            }
        }
        Ok(token)
    }
}

fn kind_and_parts(
    plugin: &str,
    wanted: &wasm_ccm_contract::Credential,
    grant: &Grant,
    granted: &GrantedUrls,
) -> Result<(Kind, Vec<Part>), LoadError> {
    let (kind, needed, optional): (_, &[&str], &[&str]) = match wanted.kind.as_str() {
        "bearer" => (Kind::Bearer, &["token"], &[]),
        "basic" => (Kind::Basic, &["username", "password"], &[]),
        "proxmox-token" => (Kind::ProxmoxToken, &["id", "secret"], &[]),
        "proxmox-password" => (Kind::ProxmoxPassword, &["username", "password"], &[]),
        "talos" => (Kind::Talos, &["config"], &[]),
        "google" => {
            let token_url = option(&wanted.options, "token-url").map(|url| granted.admit(url));
            (Kind::Google { token_url: token_url.transpose()? }, &["key"], &["token-body"])
        }
        other => {
            return Err(LoadError::Invalid(format!(
                "the credential kind {other:?} is none of {}",
                KINDS.join(", ")
            )));
        }
    };
    let count = |name: &&str| wanted.secrets.iter().filter(|secret| secret.name == *name).count();
    let known = needed.len() + optional.iter().filter(|name| count(name) == 1).count();
    if needed.iter().any(|name| count(name) != 1) || wanted.secrets.len() != known {
        let (kind, needed) = (&wanted.kind, needed.join(" and "));
        return Err(LoadError::Invalid(format!("a {kind} credential has the secrets {needed}")));
    }
    let parts = wanted
        .secrets
        .iter()
        .map(|secret| Part::grant(plugin, &secret.name, &secret.sources, grant));
    let parts: Vec<_> = parts.collect::<Result<_, _>>()?;
    // It is posted as it is, so a granted key file or talosconfig would leave the host as one.
    if parts.iter().any(|part| part.name == "token-body" && part.is_operators()) {
        return Err(LoadError::Invalid("token-body can come only from value:TEXT".into()));
    }
    Ok((kind, parts))
}

/// When a key repeats, the last value counts.
pub fn option<'a>(options: &'a Pairs, key: &str) -> Option<&'a str> {
    options.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

pub fn unauthorized(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unauthorized, message)
}

impl Material {
    fn unusable(&self, part: &str, why: &str) -> Failure {
        let source = self.0.get(part).map_or("nowhere", |found| &found.label);
        unauthorized(format!("the {part} from {source} cannot be used: {why}"))
    }

    fn text(&self, part: &str) -> Result<&str, Failure> {
        let text = self.0.get(part).and_then(|found| found.text.as_deref());
        text.ok_or_else(|| self.unusable(part, "only a google key can come from there"))
    }

    /// A part that is sent as it is. Refusing documents keeps a plugin from having a key file or
    /// a talosconfig, which never leave the host, sent as a password.
    fn line(&self, part: &str) -> Result<&str, Failure> {
        let text = self.text(part)?.trim();
        if text.is_empty() {
            return Err(self.unusable(part, "it is empty"));
        }
        let is_document = text.starts_with('{') && text.ends_with('}') && text.contains(':');
        if is_document || text.contains(char::is_control) {
            return Err(self.unusable(part, "it must be one line, and not a config or key file"));
        }
        Ok(text)
    }
}

impl Token {
    fn set(&mut self, name: HeaderName, prefix: &str, secret: &str) -> Result<(), Failure> {
        let value = secret_header(&format!("{prefix}{secret}"))
            .map_err(|why| unauthorized(format!("the credential cannot be used: {why}")))?;
        self.headers.insert(name, value);
        self.redactor.add(secret);
        Ok(())
    }
}

/// Sends a request for a token.
async fn ask(dialer: &Dialer, message: Message) -> Result<Reply, ExchangeError> {
    dialer.exchange(message, LARGEST_TOKEN_REPLY).await
}

/// Reads an issuer's reply. Of a refusal only the OAuth error code is kept, as the rest may echo
/// the request.
fn issued<T: DeserializeOwned>(
    issuer: &Url,
    reply: Result<Reply, ExchangeError>,
) -> Result<T, Failure> {
    let no_token = |why: &str| format!("no token from {issuer}: {why}");
    let reply = reply.map_err(|error| Failure::retryable(no_token(&error.to_string())))?;
    if reply.status.is_success() {
        let token = serde_json::from_slice(&reply.body);
        return token.map_err(|_| Failure::retryable(no_token("the reply holds none")));
    }
    let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let code = body.get("error").and_then(|code| code.as_str()).filter(|code| {
        ["invalid_", "unauthorized_", "unsupported_"].iter().any(|start| code.starts_with(start))
            && code.chars().all(|c| c.is_ascii_lowercase() || c == '_')
    });
    let status = text::printable(&format!("it answered {} {}", reply.status, code.unwrap_or("")));
    let failure = match reply.status.as_u16() {
        429 => Failure::new(FailureKind::Throttled, no_token(&status)),
        400..500 => return Err(unauthorized(no_token(&format!("{status}; check the credential")))),
        _ => Failure::retryable(no_token(&status)),
    };
    Err(match asked_delay(&reply.headers) {
        Some(delay) => failure.after(delay),
        None => failure,
    })
}
