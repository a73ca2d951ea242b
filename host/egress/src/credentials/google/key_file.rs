//! Google's credential files.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_ccm_base::{names, tls};

use super::HOUR;
use super::subject::Source;

pub const PUBLIC_UNIVERSE: &str = "googleapis.com";

/// The fields of all types. It has no `Debug`, so that it cannot end up in a log.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct KeyFile {
    pub r#type: String,
    universe_domain: Option<String>,
    #[serde(alias = "token_url")]
    pub token_uri: String,

    pub client_email: String,
    private_key: String,
    private_key_id: String,

    pub client_id: String,
    pub client_secret: String,
    pub refresh_token: String,

    pub audience: String,
    pub subject_token_type: String,
    pub credential_source: Source,
    pub workforce_pool_user_project: Option<String>,

    pub service_account_impersonation_url: Option<String>,
    pub service_account_impersonation: Impersonation,
    pub delegates: Option<Vec<String>>,
    pub source_credentials: Option<Box<KeyFile>>,
}

#[derive(Default, Deserialize)]
pub struct Impersonation {
    pub token_lifetime_seconds: Option<u64>,
}

impl KeyFile {
    pub fn parse(text: &str) -> Result<Self, String> {
        // The decoder's message may quote the file.
        let key: Self = serde_json::from_str(text)
            .map_err(|error| format!("line {} is not that of a JSON key file", error.line()))?;
        if !names::is_dns_subdomain(key.universe()) {
            return Err("universe_domain must be a domain such as googleapis.com".into());
        }
        Ok(key)
    }

    /// The domain that stands for `googleapis.com` in the cloud that issued the file.
    pub fn universe(&self) -> &str {
        let own = self.universe_domain.as_deref().filter(|domain| !domain.is_empty());
        own.or(self.source_credentials.as_deref().map(Self::universe)).unwrap_or(PUBLIC_UNIVERSE)
    }

    /// A JWT of the service account with these further claims, signed with RS256.
    pub fn sign(&self, mut claims: Value) -> Result<String, String> {
        const UNFIT: &str = "private_key: it is not an RSA key of 2048 to 4096 bits";
        let key = tls::private_key(&self.private_key);
        let pair = match key.map_err(|why| format!("private_key: {why}"))? {
            PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()),
            other => RsaKeyPair::from_pkcs8(other.secret_der()),
        };
        let pair = pair.map_err(|_| UNFIT)?;
        // Google refuses a token from the future, and our clock may be a little fast.
        let issued_at = jiff::Timestamp::now().as_second() - 10;
        claims["iss"] = json!(self.client_email);
        claims["iat"] = json!(issued_at);
        claims["exp"] = json!(issued_at + HOUR.cast_signed());
        let head = json!({"alg": "RS256", "typ": "JWT", "kid": self.private_key_id});
        let signed =
            [head, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let (mut signature, random) =
            (vec![0; pair.public().modulus_len()], ring::rand::SystemRandom::new());
        pair.sign(&RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature)
            .map_err(|_| UNFIT)?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
