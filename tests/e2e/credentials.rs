//! Credentials that need a key made outside this workspace.

use wasm_ccm::config::grant::Grant;
use wasm_ccm::endpoints::{Access, Connector};
use wasm_ccm::sandbox::contract::{Credential, Endpoint, FailureKind, HttpRequest, Secret};
use wasm_ccm_sim::gce::{Gce, PROJECT};

use crate::support::*;

async fn rsa_key() -> String {
    let script = "
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
key = rsa.generate_private_key(65537, 2048)
print(key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode())";
    python().args(["-c", script]).ok().await
}

#[tokio::test]
async fn a_google_key_file_signs_in_and_its_replacement_is_picked_up() {
    let (gce, scratch) = (Gce::start().await, Scratch::create());
    let retired = gce.service_account_key(&rsa_key().await);
    let current = gce.service_account_key(&rsa_key().await);
    let sources = vec![format!("file:{}", scratch.write("key.json", retired).display())];
    let secrets = vec![Secret { name: "key".into(), sources }];
    let endpoint = Endpoint {
        name: "compute".into(),
        urls: vec![format!("{}/compute/v1", gce.url())],
        credential: Some(Credential { kind: "google".into(), secrets, options: Vec::new() }),
        options: Vec::new(),
    };
    let connector = Connector::new(None, NAMESPACE.into());
    let compute = connector.open("gce", &[endpoint], &Grant::unrestricted()).unwrap();
    let request = HttpRequest {
        endpoint: "compute".into(),
        method: "GET".into(),
        path: format!("projects/{PROJECT}/global/routes"),
        query: Vec::new(),
        headers: Vec::new(),
        body: Vec::new(),
        changes: false,
        timeout_ms: None,
    };
    let status = async || compute.http(request.clone(), &Access::Read).await.map(|it| it.status);

    let failure = status().await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Unauthorized, "{failure:?}");
    scratch.write("key.json", format!("\u{feff}{current}\r\n"));
    assert_eq!(eventually("the new key to be used", status).await, 200);
    gce.revoke_tokens();
    assert_eq!(status().await, Ok(200));
}
