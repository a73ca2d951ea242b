//! The secure port's certificate, and a handshake that accepts any caller.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use crate::settings::ServingSettings;

const REREAD: Duration = Duration::from_secs(5);

pub fn acceptor(settings: &ServingSettings) -> anyhow::Result<TlsAcceptor> {
    let provider = provider()?;
    let newest = [&rustls::version::TLS13];
    let versions = if settings.tls13_only { &newest } else { rustls::ALL_VERSIONS };
    let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(versions)?;
    let builder = builder.with_client_cert_verifier(Arc::new(AnyCaller(Arc::clone(&provider))));
    let config = match settings.tls_files.clone() {
        Some(files) => {
            let current = Mutex::new((read_pair(&files, &provider)?, Instant::now()));
            builder.with_cert_resolver(Arc::new(FromFiles { files, provider, current }))
        }
        None => {
            let pair =
                rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
            let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
            builder.with_single_cert(vec![pair.cert.der().clone()], key)?
        }
    };
    Ok(TlsAcceptor::from(Arc::new(config)))
}

pub fn provider() -> anyhow::Result<Arc<CryptoProvider>> {
    CryptoProvider::get_default().cloned().context("no TLS provider is installed")
}

pub fn read_text(file: &Path) -> anyhow::Result<String> {
    crate::text::decode(&std::fs::read(file)?).map_err(anyhow::Error::msg)
}

pub fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let all = all.unwrap_or_default();
    ensure!(!all.is_empty(), "it holds no certificate in PEM");
    Ok(all)
}

fn read_pair(
    (certificate, key): &(PathBuf, PathBuf),
    provider: &CryptoProvider,
) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = read_text(certificate)
        .and_then(|pem| certificates(&pem))
        .with_context(|| format!("--tls-cert-file {}", certificate.display()))?;
    let pair = read_text(key).and_then(|pem| {
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
        let key = key.context("it holds no unencrypted private key in PEM")?;
        CertifiedKey::from_der(chain, key, provider).context("it does not fit --tls-cert-file")
    });
    pair.map(Arc::new).with_context(|| format!("--tls-private-key-file {}", key.display()))
}

#[derive(Debug)]
struct FromFiles {
    files: (PathBuf, PathBuf),
    provider: Arc<CryptoProvider>,
    /// The last good pair, and when the files were last read.
    current: Mutex<(Arc<CertifiedKey>, Instant)>,
}

impl ResolvesServerCert for FromFiles {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (pair, read_at) = &mut *self.current.lock();
        if read_at.elapsed() >= REREAD {
            *read_at = Instant::now();
            match read_pair(&self.files, &self.provider) {
                Ok(new) => *pair = new,
                Err(error) => tracing::warn!("keeping the last good certificate: {error:#}"),
            }
        }
        Some(Arc::clone(pair))
    }
}

/// Proves only that a caller holds the key of the certificate that it shows. Whether that is
/// trusted is decided per request, so that a probe never depends on the cluster's authority.
#[derive(Debug)]
struct AnyCaller(Arc<CryptoProvider>);

impl ClientCertVerifier for AnyCaller {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
