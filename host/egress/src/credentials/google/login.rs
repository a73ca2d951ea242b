//! From a credential file to an access token.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header;
use serde_json::json;
use url::Url;
use wasm_ccm_config::urls::parse_base;
use wasm_ccm_contract::Failure;

use super::key_file::{KeyFile, PUBLIC_UNIVERSE};
use super::{HOUR, bearer, oauth, trade};
use crate::credentials::{Material, Token};
use crate::dial::{Dialer, Message, secret_header};
use crate::urls::GrantedUrls;

const COMPUTE_SCOPE: &str = "https://www.googleapis.com/auth/compute";
/// For a token that only buys the next one, and never leaves the host for anything else.
const PLATFORM_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub struct Login<'a> {
    pub dialer: &'a Dialer,
    pub material: &'a Material,
    /// Set for a file that the plugin wrote itself, which must not steer the host outside these.
    pub granted: Option<&'a GrantedUrls>,
    pub universe: &'a str,
}

impl Login<'_> {
    pub async fn token(&self, mut key: &KeyFile) -> Result<Token, Failure> {
        // The service accounts to impersonate, the last one first.
        let mut targets = Vec::new();
        while key.r#type == "impersonated_service_account" {
            targets.push(key);
            let source = key.source_credentials.as_deref();
            key = source.ok_or_else(|| self.unusable("source_credentials is missing"))?;
        }
        if key.r#type == "external_account" && key.service_account_impersonation_url.is_some() {
            targets.push(key);
        }
        let scope = |is_last| if is_last { COMPUTE_SCOPE } else { PLATFORM_SCOPE };
        let mut token = self.first_token(key, scope(targets.is_empty())).await?;
        while let Some(target) = targets.pop() {
            token = self.impersonate(target, token, scope(targets.is_empty())).await?;
        }
        Ok(token)
    }

    async fn first_token(&self, key: &KeyFile, scope: &str) -> Result<Token, Failure> {
        let sign = |claims| key.sign(claims).map_err(|why| self.unusable(&why));
        let refresh = [("grant_type", "refresh_token"), ("refresh_token", &key.refresh_token)];
        let request = match key.r#type.as_str() {
            // Other universes have no OAuth server, and take the signed claims as the token.
            "service_account" if self.universe != PUBLIC_UNIVERSE => {
                return bearer(&sign(json!({"sub": key.client_email, "scope": scope}))?, HOUR);
            }
            "service_account" => {
                let url = self.issuer(key, "oauth2", "token")?;
                let audience = if key.token_uri.is_empty() { url.as_str() } else { &key.token_uri };
                let assertion = sign(json!({"aud": audience, "scope": scope}))?;
                let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                Message::form(url, &[("grant_type", grant), ("assertion", &assertion)])
            }
            "authorized_user" => {
                let client =
                    [("client_id", &*key.client_id), ("client_secret", &key.client_secret)];
                let fields = [refresh[0], client[0], client[1], refresh[1]];
                Message::form(self.issuer(key, "oauth2", "token")?, &fields)
            }
            "external_account_authorized_user" => {
                let url = self.issuer(key, "sts", "v1/oauthtoken")?;
                self.as_client(key, Message::form(url, &refresh))?
            }
            "external_account" => self.exchange_request(key, scope).await?,
            _ => {
                return Err(self.unusable(
                    "its type must be service_account, authorized_user, external_account, \
                     external_account_authorized_user or impersonated_service_account",
                ));
            }
        };
        oauth(self.dialer, request).await
    }

    async fn exchange_request(&self, key: &KeyFile, scope: &str) -> Result<Message, Failure> {
        // The host would read any file or URL for the plugin, and post what it finds.
        if self.granted.is_some() {
            return Err(self.unusable("an external_account must come from a file or a Secret"));
        }
        if key.audience.is_empty() || key.subject_token_type.is_empty() {
            return Err(self.unusable("an external_account needs audience and subject_token_type"));
        }
        let url = self.issuer(key, "sts", "v1/token")?;
        let subject = key.credential_source.token(self.dialer, |why| self.unusable(why)).await?;
        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &key.audience),
            ("scope", scope),
            ("subject_token_type", &key.subject_token_type),
            ("subject_token", &subject),
        ];
        let options;
        // A client has a project of its own.
        if let Some(project) = &key.workforce_pool_user_project
            && key.client_id.is_empty()
        {
            options = json!({"userProject": project}).to_string();
            fields.push(("options", &options));
        }
        self.as_client(key, Message::form(url, &fields))
    }

    fn as_client(&self, key: &KeyFile, mut request: Message) -> Result<Message, Failure> {
        if !key.client_id.is_empty() {
            let pair = BASE64_STANDARD.encode(format!("{}:{}", key.client_id, key.client_secret));
            let value =
                secret_header(&format!("Basic {pair}")).map_err(|why| self.unusable(why))?;
            request.headers.insert(header::AUTHORIZATION, value);
        }
        Ok(request)
    }

    async fn impersonate(&self, key: &KeyFile, own: Token, scope: &str) -> Result<Token, Failure> {
        let url = key.service_account_impersonation_url.as_deref().unwrap_or_default();
        let url = self.url("service_account_impersonation_url", url)?;
        let seconds = key.service_account_impersonation.token_lifetime_seconds.unwrap_or(HOUR);
        let body = json!({
            "scope": [scope],
            "lifetime": format!("{seconds}s"),
            "delegates": key.delegates.as_deref().unwrap_or_default(),
        });
        trade(self.dialer, own, &url, body.to_string()).await
    }

    /// The issuer that the file names, else the usual one of its universe.
    fn issuer(&self, key: &KeyFile, service: &str, path: &str) -> Result<Url, Failure> {
        let field = if service == "sts" { "token_url" } else { "token_uri" };
        match key.token_uri.as_str() {
            "" => self.url(field, &format!("https://{service}.{}/{path}", self.universe)),
            named => self.url(field, named),
        }
    }

    fn url(&self, field: &str, text: &str) -> Result<Url, Failure> {
        let url = match self.granted {
            Some(granted) => granted.admit(text).map_err(|error| error.to_string()),
            None => parse_base(text),
        };
        url.map_err(|why| self.unusable(&format!("{field}: {why}")))
    }

    fn unusable(&self, why: &str) -> Failure {
        self.material.unusable("key", why)
    }
}
