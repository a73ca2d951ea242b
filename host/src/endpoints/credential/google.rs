//! Google's access tokens, from the metadata server or a key file.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderValue, header};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{Material, Token, ask, issued};
use crate::endpoints::Connector;
use crate::endpoints::dial::{Dialer, Message};
use crate::endpoints::urls::{GrantedUrls, parse_base};
use crate::sandbox::contract::Failure;
use crate::tls;

const METADATA_HOST: &str = "169.254.169.254";
const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/compute";
const HOUR: u64 = 3600;

#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyFile {
    r#type: String,
    token_uri: String,
    client_email: String,
    private_key: String,
    private_key_id: String,
    client_id: String,
    client_secret: String,
    refresh_token: String,
}

#[derive(Deserialize)]
struct OAuthToken {
    access_token: String,
    expires_in: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExchangedToken {
    access_token: String,
    expire_time: jiff::Timestamp,
}

pub fn metadata_server(connector: &Connector) -> Result<Url, String> {
    let host = connector.variable("GCE_METADATA_HOST").unwrap_or(METADATA_HOST);
    parse_base(&format!("http://{host}")).map_err(|why| format!("GCE_METADATA_HOST: {why}"))
}

pub(super) async fn token(
    connector: &Connector,
    material: &Material,
    token_url: Option<&Url>,
    granted: &GrantedUrls,
) -> Result<Token, Failure> {
    // Not the endpoint's own: its `ca` and `insecure` say nothing about the issuer.
    let dialer = Dialer::public(connector);
    let request = match material.0.get("key").and_then(|key| Some((key.text.as_ref()?, key))) {
        Some((text, key)) => key_request(text, key.from_plugin.then_some(granted))
            .map_err(|why| material.unusable("key", &why))?,
        None => metadata_request(connector).map_err(Failure::permanent)?,
    };
    let own: OAuthToken = issued(&request.url.clone(), ask(&dialer, request).await)?;
    let own = bearer(&own.access_token, own.expires_in.unwrap_or(HOUR))?;
    let Some(url) = token_url else { return Ok(own) };

    let body =
        if material.0.contains_key("token-body") { material.text("token-body")? } else { "" };
    let mut request = Message::post(url.clone(), "application/json", body.to_owned());
    request.headers.extend(own.headers);
    let other: ExchangedToken = issued(url, ask(&dialer, request).await)?;
    let left = other.expire_time.duration_since(jiff::Timestamp::now()).as_secs();
    bearer(&other.access_token, left.try_into().unwrap_or(0))
}

fn bearer(access_token: &str, seconds: u64) -> Result<Token, Failure> {
    let mut token = Token { lifetime: Some(Duration::from_secs(seconds)), ..Token::default() };
    token.set(header::AUTHORIZATION, "Bearer ", access_token)?;
    Ok(token)
}

fn metadata_request(connector: &Connector) -> Result<Message, String> {
    let mut url = metadata_server(connector)?;
    url.set_path("/computeMetadata/v1/instance/service-accounts/default/token");
    let mut request = Message::get(url);
    request.headers.insert("metadata-flavor", HeaderValue::from_static("Google"));
    Ok(request)
}

/// A key that the plugin wrote itself must not steer the host outside the `granted` URLs.
fn key_request(text: &str, granted: Option<&GrantedUrls>) -> Result<Message, String> {
    let key: KeyFile = serde_json::from_str(text)
        .map_err(|error| format!("line {} is not that of a JSON key file", error.line()))?;
    let uri = if key.token_uri.is_empty() { TOKEN_URI } else { &key.token_uri };
    let url = match granted {
        Some(granted) => granted.admit(uri).map_err(|error| error.to_string()),
        None => parse_base(uri),
    };
    let url = url.map_err(|why| format!("token_uri: {why}"))?;
    match key.r#type.as_str() {
        "service_account" => {
            let assertion = assertion(&key, uri).map_err(|why| format!("private_key: {why}"))?;
            let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
            Ok(Message::form(url, &[("grant_type", grant), ("assertion", &assertion)]))
        }
        "authorized_user" => Ok(Message::form(
            url,
            &[
                ("grant_type", "refresh_token"),
                ("client_id", &key.client_id),
                ("client_secret", &key.client_secret),
                ("refresh_token", &key.refresh_token),
            ],
        )),
        _ => Err("its type must be service_account or authorized_user".into()),
    }
}

/// A JWT signed with RS256.
fn assertion(key: &KeyFile, audience: &str) -> Result<String, &'static str> {
    const UNFIT: &str = "it is not an RSA key of 2048 to 4096 bits";
    let pair = match tls::private_key(&key.private_key)? {
        PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()),
        other => RsaKeyPair::from_pkcs8(other.secret_der()),
    };
    let pair = pair.map_err(|_| UNFIT)?;
    // Google refuses a token from the future, and our clock may be a little fast.
    let issued_at = jiff::Timestamp::now().as_second() - 10;
    let head = json!({"alg": "RS256", "typ": "JWT", "kid": key.private_key_id});
    let claims = json!({
        "iss": key.client_email,
        "aud": audience,
        "scope": SCOPE,
        "iat": issued_at,
        "exp": issued_at + HOUR.cast_signed(),
    });
    let signed =
        [head, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; pair.public().modulus_len()];
    pair.sign(
        &RSA_PKCS1_SHA256,
        &ring::rand::SystemRandom::new(),
        signed.as_bytes(),
        &mut signature,
    )
    .map_err(|_| UNFIT)?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
