//! Who a client certificate says its holder is, if the right authority signed it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::core::v1::ConfigMap;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::{WebPkiClientVerifier, danger::ClientCertVerifier};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use wasm_ccm_base::text_file;
use wasm_ccm_base::tls::{PROVIDER, certificates};
use wasm_ccm_kube::client::describe;

const CONFIG_MAP: &str = "extension-apiserver-authentication";
const REREAD: Duration = Duration::from_secs(10);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(5);

type Verifier = Arc<dyn ClientCertVerifier>;

enum Source {
    File(PathBuf),
    Cluster(kube::Client),
}

pub struct ClientCa {
    source: Source,
    /// The last good authority, and when to read it again.
    current: Mutex<(Option<Verifier>, Instant)>,
}

impl ClientCa {
    pub fn from_file(file: &Path) -> anyhow::Result<Self> {
        let current = Mutex::new((Some(read_file(file)?), Instant::now()));
        Ok(Self { source: Source::File(file.into()), current })
    }

    /// Reads nothing until a caller shows a certificate.
    pub fn from_cluster(client: kube::Client) -> Self {
        Self { source: Source::Cluster(client), current: Mutex::new((None, Instant::now())) }
    }

    pub async fn identify(&self, chain: &[CertificateDer<'static>]) -> Option<UserInfo> {
        let (leaf, intermediates) = chain.split_first()?;
        self.verifier().await?.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last()?.as_str().ok().filter(|n| !n.is_empty())?;
        let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
        let groups = groups.chain(["system:authenticated"]).map(String::from).collect();
        Some(UserInfo { username: Some(name.into()), groups: Some(groups), ..Default::default() })
    }

    async fn verifier(&self) -> Option<Verifier> {
        let (verifier, reread_at) = &mut *self.current.lock().await;
        if *reread_at <= Instant::now() {
            let read = match &self.source {
                Source::File(file) => read_file(file),
                Source::Cluster(client) => look_up(client)
                    .await
                    .with_context(|| format!("the ConfigMap kube-system/{CONFIG_MAP}")),
            };
            *reread_at = Instant::now() + REREAD;
            match read {
                Ok(new) => *verifier = Some(new),
                Err(error) => tracing::warn!("cannot read the authority of callers: {error:#}"),
            }
        }
        verifier.clone()
    }
}

fn read_file(file: &Path) -> anyhow::Result<Verifier> {
    let verifier = text_file::read(file).and_then(|pem| verifier(&pem));
    verifier.with_context(|| format!("--client-ca-file {}", file.display()))
}

async fn look_up(client: &kube::Client) -> anyhow::Result<Verifier> {
    let api = kube::Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
    let map = timeout(LOOKUP_DEADLINE, api.get(CONFIG_MAP)).await?;
    let data = map.map_err(|error| anyhow!(describe(&error)))?.data.unwrap_or_default();
    verifier(data.get("client-ca-file").context("it has no key client-ca-file")?)
}

fn verifier(pem: &str) -> anyhow::Result<Verifier> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem).map_err(anyhow::Error::msg)?);
    Ok(WebPkiClientVerifier::builder_with_provider(Arc::new(roots), PROVIDER.clone()).build()?)
}
