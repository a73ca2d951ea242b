//! Google's access tokens, from the metadata server or a credential file.

mod key_file;
mod login;
mod subject;

use std::time::Duration;

use http::{HeaderValue, header};
use serde::Deserialize;
use url::Url;
use wasm_ccm_contract::Failure;

use super::{Material, Token, ask, issued};
use crate::Connector;
use crate::dial::{Dialer, Message};
use crate::urls::GrantedUrls;
use key_file::{KeyFile, PUBLIC_UNIVERSE};
use login::Login;

const HOUR: u64 = 3600;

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

/// `None` for the machine's own identity.
fn key_file(material: &Material) -> Result<Option<KeyFile>, Failure> {
    let text = material.0.get("key").and_then(|key| key.text.as_deref());
    text.map(KeyFile::parse).transpose().map_err(|why| material.unusable("key", &why))
}

/// The endpoint's URLs in the key's universe, whose tokens must not go to Google's public cloud.
pub(super) fn urls(
    material: &Material,
    urls: &[Url],
    granted: &GrantedUrls,
) -> Result<Vec<Url>, Failure> {
    let key = key_file(material)?.unwrap_or_default();
    let moved = |url: &Url| {
        let service = url.domain().and_then(|host| host.strip_suffix(PUBLIC_UNIVERSE));
        let Some(service) = service.filter(|service| service.ends_with('.')) else {
            return Ok(url.clone());
        };
        let host = |universe| format!("{service}{universe}");
        granted
            .admit(&url.as_str().replacen(&host(PUBLIC_UNIVERSE), &host(key.universe()), 1))
            .map_err(|error| material.unusable("key", &format!("universe_domain: {error}")))
    };
    urls.iter().map(moved).collect()
}

pub(super) async fn token(
    connector: &Connector,
    material: &Material,
    token_url: Option<&Url>,
    granted: &GrantedUrls,
) -> Result<Token, Failure> {
    // Not the endpoint's own: its `ca` and `insecure` say nothing about the issuer.
    let dialer = &Dialer::public(connector);
    let own = match key_file(material)? {
        Some(key) => {
            let is_plugins = material.0.get("key").is_some_and(|key| key.from_plugin);
            let (granted, universe) = (is_plugins.then_some(granted), key.universe());
            Login { dialer, material, granted, universe }.token(&key).await?
        }
        None => oauth(dialer, metadata_request(connector).map_err(Failure::permanent)?).await?,
    };
    let Some(url) = token_url else { return Ok(own) };
    let body =
        if material.0.contains_key("token-body") { material.text("token-body")? } else { "" };
    trade(dialer, own, url, body.to_owned()).await
}

async fn oauth(dialer: &Dialer, request: Message) -> Result<Token, Failure> {
    let token: OAuthToken = issued(&request.url.clone(), ask(dialer, request).await)?;
    bearer(&token.access_token, token.expires_in.unwrap_or(HOUR))
}

/// Posts `body` under one token, to get another.
async fn trade(dialer: &Dialer, own: Token, url: &Url, body: String) -> Result<Token, Failure> {
    let mut request = Message::post(url.clone(), "application/json", body);
    request.headers.extend(own.headers);
    let other: ExchangedToken = issued(url, ask(dialer, request).await)?;
    let left = other.expire_time.duration_since(jiff::Timestamp::now()).as_secs();
    bearer(&other.access_token, left.try_into().unwrap_or(0))
}

fn bearer(access_token: &str, seconds: u64) -> Result<Token, Failure> {
    let mut token = Token { lifetime: Some(Duration::from_secs(seconds)), ..Token::default() };
    token.set(header::AUTHORIZATION, "Bearer ", access_token)?;
    Ok(token)
}

fn metadata_request(connector: &Connector) -> Result<Message, String> {
    let mut url = connector.metadata_server()?;
    url.set_path("/computeMetadata/v1/instance/service-accounts/default/token");
    let mut request = Message { reaches_metadata: true, ..Message::get(url) };
    request.headers.insert("metadata-flavor", HeaderValue::from_static("Google"));
    Ok(request)
}

#[cfg(test)]
mod tests;
