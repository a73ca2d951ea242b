//! The distribution protocol for one repository: challenges, tokens, redirects and uploads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use serde_json::Value;
use url::Url;

use super::layout::{self, Descriptor};
use super::{Login, Repository, digest_of};
use crate::Connector;
use crate::dial::{Dialer, ExchangeError, Message, Reply, secret_header};
use crate::redact::Redactor;
use crate::throttle::Throttle;
use crate::urls::is_loopback;

/// For manifests, tokens and errors.
const SMALL_REPLY: usize = 1 << 20;
/// A request gets this long, and a second more for each [`SLOWEST_RATE`] bytes that it may move.
const DEADLINE: Duration = Duration::from_secs(20);
const SLOWEST_RATE: usize = 256 << 10;
const MOST_REDIRECTS: usize = 5;

/// Images and indexes are asked for too, so that the error can say what the digest names.
const ACCEPT: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

/// The registry wants credentials, or better ones.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

pub struct Session<'a> {
    dialer: Dialer,
    throttle: Arc<Throttle>,
    repository: &'a Repository,
    login: Option<Login>,
    actions: &'static str,
    /// The operator allows HTTP without TLS.
    plain_http: bool,
    scheme: &'static str,
    authorization: Option<HeaderValue>,
    redactor: Redactor,
}

impl<'a> Session<'a> {
    pub fn new(
        connector: &Connector,
        repository: &'a Repository,
        login: Option<Login>,
        plain_http: bool,
        actions: &'static str,
    ) -> Self {
        let mut redactor = Redactor::default();
        if let Some(Login::Password { password: secret, .. } | Login::RefreshToken(secret)) = &login
        {
            redactor.add(secret);
        }
        let (dialer, scheme) =
            (Dialer::public(connector), if plain_http { "http" } else { "https" });
        Self {
            dialer,
            throttle: connector.registry_throttle(repository.registry()),
            repository,
            login,
            actions,
            plain_http,
            scheme,
            authorization: None,
            redactor,
        }
    }

    pub async fn manifest(&mut self, digest: &str) -> anyhow::Result<Vec<u8>> {
        let mut request = Message::get(self.url(&format!("manifests/{digest}"))?);
        request.headers.insert(header::ACCEPT, HeaderValue::from_static(ACCEPT));
        self.verified(request, digest, SMALL_REPLY).await.context("its manifest")
    }

    pub async fn blob(&mut self, blob: &Descriptor) -> anyhow::Result<Vec<u8>> {
        let request = Message::get(self.url(&format!("blobs/{}", blob.digest))?);
        self.verified(request, &blob.digest, blob.size.max(SMALL_REPLY)).await.context("its layer")
    }

    pub async fn upload(&mut self, blob: Bytes) -> anyhow::Result<()> {
        const BYTES: &str = "application/octet-stream";
        let digest = digest_of(&blob);
        let probe = Message::get(self.url(&format!("blobs/{digest}"))?);
        if self
            .send(Message { method: Method::HEAD, ..probe }, SMALL_REPLY)
            .await?
            .status
            .is_success()
        {
            return Ok(());
        }
        let start = Message::post(self.url("blobs/uploads/")?, BYTES, Bytes::new());
        let started = self.expect_success(start, SMALL_REPLY).await?;
        let mut url = self.location(&self.url("blobs/uploads/")?, &started)?;
        url.query_pairs_mut().append_pair("digest", &digest);
        let request = Message { method: Method::PUT, ..Message::post(url, BYTES, blob) };
        self.expect_success(request, SMALL_REPLY).await.map(drop)
    }

    pub async fn tag(&mut self, tag: &str, manifest: Bytes) -> anyhow::Result<()> {
        let request =
            Message::post(self.url(&format!("manifests/{tag}"))?, layout::MANIFEST, manifest);
        self.expect_success(Message { method: Method::PUT, ..request }, SMALL_REPLY).await.map(drop)
    }

    fn url(&self, path: &str) -> anyhow::Result<Url> {
        Ok(self.repository.url(self.scheme, path)?)
    }

    async fn verified(
        &mut self,
        request: Message,
        digest: &str,
        limit: usize,
    ) -> anyhow::Result<Vec<u8>> {
        let body = self.expect_success(request, limit).await?.body;
        ensure!(digest_of(&body) == digest, "the registry sent bytes that do not match {digest}");
        Ok(body)
    }

    async fn expect_success(&mut self, request: Message, limit: usize) -> anyhow::Result<Reply> {
        let reply = self.send(request, limit).await?;
        if reply.status.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    fn refusal(&self, reply: &Reply) -> anyhow::Error {
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let detail = body.pointer("/errors/0/message").and_then(Value::as_str);
        let detail = detail.map(|text| format!(" ({})", self.redactor.text(text, true)));
        let message =
            format!("the registry answered {}{}", reply.status, detail.unwrap_or_default());
        let message = wasm_ccm_base::text::printable(&message);
        match reply.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Refused(message).into(),
            _ => anyhow!(message),
        }
    }

    /// Answers one challenge, and follows redirects.
    async fn send(&mut self, mut request: Message, limit: usize) -> anyhow::Result<Reply> {
        let (mut challenged, mut redirects) = (false, 0);
        loop {
            // Blobs come from other hosts, which get no credentials and may ask for none.
            let at_home = request.url.origin() == self.url("")?.origin();
            let mut attempt = request.clone();
            if at_home && let Some(authorization) = self.authorization.clone() {
                attempt.headers.insert(header::AUTHORIZATION, authorization);
            }
            let reply = match self.exchange(attempt, limit).await {
                Err(error) if at_home && speaks_no_tls(&request.url, &error) => {
                    self.scheme = "http";
                    request.url.set_scheme("http").map_err(|()| error)?;
                    continue;
                }
                other => other?,
            };
            if reply.status == StatusCode::UNAUTHORIZED && at_home && !challenged {
                challenged = true;
                self.authorization = Some(self.answer(&reply).await?);
            } else if reply.status.is_redirection() {
                redirects += 1;
                ensure!(redirects <= MOST_REDIRECTS, "the registry redirects too often");
                request.url = self.location(&request.url, &reply)?;
            } else {
                return Ok(reply);
            }
        }
    }

    async fn exchange(&self, request: Message, limit: usize) -> anyhow::Result<Reply> {
        let origin = request.url.origin().ascii_serialization();
        let seconds = limit.max(request.body.len()) / SLOWEST_RATE;
        let deadline = DEADLINE + Duration::from_secs(seconds as u64);
        let is_admitted = self.throttle.admit().await.is_ok();
        ensure!(is_admitted, "the registry asked for fewer requests, so they are paused");
        let reply = match tokio::time::timeout(deadline, self.dialer.exchange(request, limit)).await
        {
            Ok(reply) => reply.context(origin)?,
            Err(_) => bail!("{origin} gave no whole reply within {deadline:?}"),
        };
        self.throttle.observe(reply.status, &reply.headers);
        Ok(reply)
    }

    fn location(&self, from: &Url, reply: &Reply) -> anyhow::Result<Url> {
        let location = reply.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        let url = location.and_then(|location| from.join(location).ok());
        self.permitted(url.context("the registry's reply has no valid Location")?)
    }

    /// A registry cannot send us somewhere less safe than itself.
    fn permitted(&self, url: Url) -> anyhow::Result<Url> {
        let may_be_plain = self.plain_http || (self.scheme == "http" && is_loopback(&url));
        ensure!(
            url.scheme() == "https" || (url.scheme() == "http" && may_be_plain),
            "the registry refers to {}, which is not HTTPS",
            url.origin().ascii_serialization()
        );
        Ok(url)
    }

    /// The `Authorization` that a 401 asks for.
    async fn answer(&mut self, refusal: &Reply) -> anyhow::Result<HeaderValue> {
        let offers = refusal.headers.get_all(header::WWW_AUTHENTICATE).iter();
        let offers =
            offers.filter_map(|offer| http_auth::parse_challenges(offer.to_str().ok()?).ok());
        let bearer = offers.flatten().find(|offer| offer.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else {
            return self.basic()?.ok_or_else(|| self.refusal(refusal));
        };

        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        let realm = parameter("realm").parse().context("the registry names no token service")?;
        let request = self.token_request(self.permitted(realm)?, &parameter("service"))?;
        let reply = self.exchange(request, SMALL_REPLY).await?;
        if !reply.status.is_success() {
            return Err(self.refusal(&reply));
        }
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let token = ["token", "access_token"]
            .iter()
            .find_map(|key| body.get(key)?.as_str().filter(|token| !token.is_empty()));
        self.authorization("Bearer", token.context("the token service sent no token")?)
    }

    fn token_request(&mut self, mut realm: Url, service: &str) -> anyhow::Result<Message> {
        let scope = format!("repository:{}:{}", self.repository.name(), self.actions);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend((!service.is_empty()).then_some(("service", service)));
        if let Some(Login::RefreshToken(token)) = &self.login {
            fields.extend([("grant_type", "refresh_token"), ("client_id", "wasm-ccm")]);
            fields.push(("refresh_token", token));
            return Ok(Message::form(realm, &fields));
        }
        realm.query_pairs_mut().extend_pairs(fields);
        let mut request = Message::get(realm);
        request.headers.extend(self.basic()?.map(|value| (header::AUTHORIZATION, value)));
        Ok(request)
    }

    fn basic(&mut self) -> anyhow::Result<Option<HeaderValue>> {
        let Some(Login::Password { user, password }) = &self.login else { return Ok(None) };
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.authorization("Basic", &pair).map(Some)
    }

    fn authorization(&mut self, scheme: &str, secret: &str) -> anyhow::Result<HeaderValue> {
        self.redactor.add(secret);
        secret_header(&format!("{scheme} {secret}")).map_err(|why| anyhow!("the token: {why}"))
    }
}

/// Only a registry on loopback is tried without TLS unasked, and not if it showed a certificate.
fn speaks_no_tls(url: &Url, error: &anyhow::Error) -> bool {
    url.scheme() == "https"
        && is_loopback(url)
        && matches!(error.downcast_ref(), Some(ExchangeError::Unsent(why)) if !why.contains("certificate"))
}
