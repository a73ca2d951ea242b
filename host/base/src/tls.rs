//! The cryptography and the PEM readers that clients and the secure port share.
//!
//! No error comes from the PEM parser, which can quote a line of a key.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds without a C++ toolchain"
)]
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or("it is not a PEM certificate")
}

pub fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, &'static str> {
    // Talos writes PKCS#8 under a label of its own.
    let pem = pem.replace("ED25519 PRIVATE KEY", "PRIVATE KEY");
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| "it is not an unencrypted PEM private key")
}

pub fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>, &'static str> {
    let identity = CertifiedKey::from_der(chain, key, &PROVIDER);
    identity.map(Arc::new).map_err(|_| "it is not the key of the certificate")
}
