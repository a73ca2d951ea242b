//! Tokens for an identity from outside Google, and for a service account that is impersonated.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::Request;
use super::error::Error;
use super::store::{items, text};
use super::tokens::{LIFETIME, Tokens};

pub const STS_PATH: &str = "/v1/token";
pub const IMPERSONATION_PATH: &str =
    "/v1/projects/-/serviceAccounts/admin@demo-project.iam.gserviceaccount.com:generateAccessToken";
/// The only token of the outside identity provider that is accepted.
pub const SUBJECT_TOKEN: &str = "header.outside-identity.signature";
const AUDIENCE: &str = "//iam.googleapis.com/projects/123456789012/locations/global/\
    workloadIdentityPools/clusters/providers/shop";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

pub fn external_account(server: &str, source: Value) -> Value {
    json!({
        "type": "external_account", "audience": AUDIENCE, "subject_token_type": JWT,
        "token_url": format!("{server}{STS_PATH}"), "credential_source": source,
    })
}

impl Tokens {
    pub(super) fn federate(&mut self, request: &Request) -> Result<String, Error> {
        let form: BTreeMap<_, _> = url::form_urlencoded::parse(&request.body).collect();
        let expected = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", AUDIENCE),
            ("subject_token_type", JWT),
            ("subject_token", SUBJECT_TOKEN),
        ];
        let is_sent = |(key, value): &(&str, &str)| form.get(*key).is_some_and(|it| it == value);
        match form.get("scope") {
            Some(scopes) if expected.iter().all(is_sent) => {
                Ok(self.oauth_reply("federated", scopes))
            }
            _ => Err(Error::new(400, "invalid_grant", "The subject token is not accepted.")),
        }
    }

    pub(super) fn impersonate(
        &mut self,
        request: &Request,
        now: Timestamp,
    ) -> Result<String, Error> {
        self.check_scope(request, "iam", now)?;
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let scopes: Vec<&str> = items(&body["scope"]).iter().map(text).collect();
        if scopes.is_empty() {
            return Err(Error::invalid("Scope required."));
        }
        let token = self.issue("impersonated", &scopes.join(" "));
        Ok(json!({"accessToken": token, "expireTime": format!("{:.0}", now + LIFETIME)})
            .to_string())
    }
}
