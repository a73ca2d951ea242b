//! Who may read a path. The API server is asked, as for any Kubernetes component.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::api::PostParams;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use wasm_ccm_base::settings::{ApiSettings, RateLimit, ServingSettings};
use wasm_ccm_base::text::{glob_matches, printable};
use wasm_ccm_kube::client::{connect, describe};

use super::client_ca::ClientCa;

const VERDICT_LIFETIME: Duration = Duration::from_secs(10);
const MOST_VERDICTS: usize = 1024;
/// Anyone can send a token, so reviews are rate-limited to protect the API server.
const REVIEW_RATE: RateLimit = RateLimit { per_second: 20.0, burst: 40 };
const REVIEWS_AT_ONCE: usize = 4;
const REVIEW_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone)]
pub struct Refusal(pub StatusCode, pub String);

type Authorization = Result<(), Refusal>;

pub struct Access {
    open_paths: Vec<String>,
    client_ca: Option<ClientCa>,
    authenticator: Option<kube::Client>,
    authorizer: Option<kube::Client>,
    reviews: Semaphore,
    /// By a digest of the path and the credentials, so that no token is kept.
    verdicts: Mutex<HashMap<Vec<u8>, (Authorization, Instant)>>,
}

impl Access {
    pub fn new(settings: &ServingSettings) -> anyhow::Result<Self> {
        let authenticator =
            delegate("authentication", settings.authentication_kubeconfig.as_deref());
        let client_ca = match &settings.client_ca_file {
            Some(file) => Some(ClientCa::from_file(file)?),
            None if settings.skip_client_ca_lookup => None,
            None => authenticator.clone().map(ClientCa::from_cluster),
        };
        Ok(Self {
            open_paths: settings.always_allow_paths.clone(),
            client_ca,
            authenticator,
            authorizer: delegate("authorization", settings.authorization_kubeconfig.as_deref()),
            reviews: Semaphore::new(REVIEWS_AT_ONCE),
            verdicts: Mutex::default(),
        })
    }

    pub async fn check(
        &self,
        path: &str,
        headers: &HeaderMap,
        chain: &[CertificateDer<'static>],
    ) -> Authorization {
        if self.open_paths.iter().any(|pattern| glob_matches(pattern, path)) {
            return Ok(());
        }
        let token = bearer_token(headers);
        let question = format!("{:?}", (path, token, chain.first().map(hex::encode)));
        let key =
            ring::digest::digest(&ring::digest::SHA256, question.as_bytes()).as_ref().to_vec();
        let known = self.verdicts.lock().get(&key).cloned();
        if let Some((verdict, _)) = known.filter(|(_, until)| Instant::now() < *until) {
            return verdict;
        }
        let _turn = self.reviews.acquire().await;
        let verdict = async { self.authorize(self.authenticate(token, chain).await?, path).await };
        let verdict = verdict.await;
        if !matches!(verdict, Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, _))) {
            let mut verdicts = self.verdicts.lock();
            if verdicts.len() >= MOST_VERDICTS {
                verdicts.clear();
            }
            verdicts.insert(key, (verdict.clone(), Instant::now() + VERDICT_LIFETIME));
        }
        verdict
    }

    async fn authenticate(
        &self,
        token: Option<&str>,
        chain: &[CertificateDer<'static>],
    ) -> Result<UserInfo, Refusal> {
        let unknown = || Refusal(StatusCode::UNAUTHORIZED, "the credentials are not valid".into());
        if let Some(authority) = &self.client_ca
            && let Some(user) = authority.identify(chain).await
        {
            return Ok(user);
        }
        if let (Some(token), Some(client)) = (token, &self.authenticator) {
            let status = review::<TokenReview>(client, json!({"token": token})).await?.status;
            let status = status.filter(|status| status.authenticated == Some(true));
            return status.and_then(|status| status.user).ok_or_else(unknown);
        }
        if self.client_ca.is_some() && !chain.is_empty() {
            return Err(unknown());
        }
        Ok(UserInfo {
            username: Some("system:anonymous".into()),
            groups: Some(vec!["system:unauthenticated".into()]),
            ..Default::default()
        })
    }

    async fn authorize(&self, user: UserInfo, path: &str) -> Authorization {
        if user.groups.iter().flatten().any(|group| group == "system:masters") {
            return Ok(());
        }
        let name = printable(user.username.as_deref().unwrap_or_default());
        let forbidden =
            |fix| Refusal(StatusCode::FORBIDDEN, format!("{name} may not get {path}: {fix}"));
        let Some(client) = &self.authorizer else {
            return Err(forbidden(
                "outside a pod, pass --authentication-kubeconfig and --authorization-kubeconfig, \
                 or add the path to --authorization-always-allow-paths",
            ));
        };
        let spec = json!({
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "nonResourceAttributes": {"path": path, "verb": "get"},
        });
        match review::<SubjectAccessReview>(client, spec).await?.status {
            Some(status) if status.allowed => Ok(()),
            _ => Err(forbidden("that takes a ClusterRole with this path in nonResourceURLs")),
        }
    }
}

/// Without a delegate only the open paths can be read, which is no reason to stop the host.
fn delegate(purpose: &str, kubeconfig: Option<&Path>) -> Option<kube::Client> {
    if kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return None;
    }
    let (kubeconfig, rate_limit) = (kubeconfig.map(Into::into), Some(REVIEW_RATE));
    connect(&ApiSettings { kubeconfig, rate_limit, ..Default::default() })
        .inspect_err(|error| {
            let cause = error.root_cause();
            tracing::warn!("callers cannot be checked: fix --{purpose}-kubeconfig: {cause}");
        })
        .ok()
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

async fn review<R>(client: &kube::Client, spec: Value) -> Result<R, Refusal>
where
    R: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone + std::fmt::Debug,
{
    let answer = async {
        let question = serde_json::from_value(json!({"metadata": {}, "spec": spec}));
        let question = question.map_err(kube::Error::SerdeError)?;
        kube::Api::all(client.clone()).create(&PostParams::default(), &question).await
    };
    let error = match timeout(REVIEW_DEADLINE, answer).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => describe(&error),
        Err(_) => format!("no answer within {REVIEW_DEADLINE:?}"),
    };
    let kind = R::kind(&());
    tracing::warn!(error, "cannot check a caller of the secure port: creating a {kind} failed");
    Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("a {kind} failed: see the host's log")))
}
