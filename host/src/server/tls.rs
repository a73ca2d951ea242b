//! The secure port's certificate, and a handshake that accepts any caller.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;
use wasm_ccm_base::settings::ServingSettings;
use wasm_ccm_base::text_file;
use wasm_ccm_base::tls::{PROVIDER, certificates, identity, private_key};

const REREAD: Duration = Duration::from_secs(5);

pub fn acceptor(settings: &ServingSettings) -> anyhow::Result<TlsAcceptor> {
    let newest = [&rustls::version::TLS13];
    let versions = if settings.tls13_only { &newest } else { rustls::ALL_VERSIONS };
    let builder =
        ServerConfig::builder_with_provider(PROVIDER.clone()).with_protocol_versions(versions)?;
    let builder = builder.with_client_cert_verifier(Arc::new(AnyCaller));
    let config = match settings.tls_files.clone() {
        Some(files) => {
            let current = Mutex::new((read_pair(&files)?, Instant::now()));
            builder.with_cert_resolver(Arc::new(FromFiles { files, current }))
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

fn read_pair((certificate, key): &(PathBuf, PathBuf)) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = text_file::read(certificate)
        .and_then(|pem| certificates(&pem).map_err(anyhow::Error::msg))
        .with_context(|| format!("--tls-cert-file {}", certificate.display()))?;
    let pair = text_file::read(key).and_then(|pem| {
        private_key(&pem).and_then(|key| identity(chain, key)).map_err(anyhow::Error::msg)
    });
    pair.with_context(|| format!("--tls-private-key-file {}", key.display()))
}

#[derive(Debug)]
struct FromFiles {
    files: (PathBuf, PathBuf),
    /// The last good pair, and when the files were last read.
    current: Mutex<(Arc<CertifiedKey>, Instant)>,
}

impl ResolvesServerCert for FromFiles {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (pair, read_at) = &mut *self.current.lock();
        if read_at.elapsed() >= REREAD {
            *read_at = Instant::now();
            match read_pair(&self.files) {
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
struct AnyCaller;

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
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
