//! Finds and checks cosign's signatures of a manifest. Only the registry is asked.
//!
//! cosign 3 stores a Sigstore bundle as a referrer of the manifest, which a registry without the
//! referrers API lists under the tag `sha256-HEX`. cosign 2 stores "simple signing" layers under
//! the tag `sha256-HEX.sig`. Nothing that the registry says of them counts, only the signed bytes.

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use wasm_ccm_config::signing_key::SigningKey;

use super::is_digest;
use super::layout::{Descriptor, Manifest};
use super::session::Session;

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
/// What `cosign sign` states. An attestation by the same key, such as a scan's report, approves nothing.
const PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const IN_TOTO: &str = "application/vnd.in-toto+json";

/// A bundle with a log entry and timestamps has about a tenth of this.
const SIGNATURE_SIZE_LIMIT: usize = 64 << 10;
const MOST_DOWNLOADS: usize = 100;

/// Why no signature counts. The later variants say more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unsigned {
    #[error("it is not signed")]
    NoSignature,
    #[error("it is signed, but not with a trusted key")]
    OtherKey,
    #[error("its signature is for another digest")]
    OtherDigest,
}

/// The first of `keys` that is found to have signed the manifest `digest`.
pub async fn find_signer<'a>(
    session: &mut Session<'_>,
    digest: &str,
    keys: &'a [SigningKey],
) -> anyhow::Result<Result<&'a SigningKey, Unsigned>> {
    let mut search = Search { digest, keys, downloads: 0, best: Err(Unsigned::NoSignature) };
    // A place that cannot be read must not hide a signature in the next.
    let mut failure = None;
    for place in [Place::Referrers, Place::ReferrersTag, Place::SignatureTag] {
        let outcome = search.look_in(session, place).await;
        if search.best.is_ok() {
            return Ok(search.best);
        }
        failure = failure.or(outcome.err());
    }
    if let Some(failure) = failure {
        return Err(failure.context("its signatures"));
    }
    session.expect_manifest(digest).await?;
    Ok(search.best)
}

enum Place {
    Referrers,
    ReferrersTag,
    SignatureTag,
}

struct Search<'a, 'b> {
    digest: &'b str,
    keys: &'a [SigningKey],
    downloads: usize,
    best: Result<&'a SigningKey, Unsigned>,
}

impl Search<'_, '_> {
    async fn look_in(&mut self, session: &mut Session<'_>, place: Place) -> anyhow::Result<()> {
        let tag = self.digest.replace(':', "-");
        let indexes = match place {
            Place::Referrers => session.referrers(self.digest).await?,
            Place::ReferrersTag => Vec::from_iter(session.manifest_if_any(&tag).await?),
            Place::SignatureTag => return self.read(session, &format!("{tag}.sig")).await,
        };
        let referrers = indexes.iter().flat_map(|index| Manifest::lenient(index).manifests);
        // The newest is usually last.
        for referrer in referrers.filter(may_be_signature).rev() {
            if self.best.is_err() {
                self.read(session, &referrer.digest).await?;
            }
        }
        Ok(())
    }

    /// Checks the signatures in one manifest.
    async fn read(&mut self, session: &mut Session<'_>, name: &str) -> anyhow::Result<()> {
        self.count_download()?;
        let Some(manifest) = session.manifest_if_any(name).await? else { return Ok(()) };
        for layer in Manifest::lenient(&manifest).layers.iter().rev() {
            let is_bundle = layer.media_type.starts_with(BUNDLE);
            let is_signature = (is_bundle || layer.media_type == SIMPLE_SIGNING)
                && layer.size <= SIGNATURE_SIZE_LIMIT
                && is_digest(&layer.digest);
            if !is_signature || self.best.is_ok() {
                continue;
            }
            self.count_download()?;
            let blob = session.blob(layer).await?;
            let claim =
                if is_bundle { Claim::in_bundle(&blob) } else { Claim::simple(layer, blob) };
            if let (Some(claim), Err(so_far)) = (claim, self.best) {
                self.best = claim.check(self.digest, self.keys).map_err(|why| why.max(so_far));
            }
        }
        Ok(())
    }

    fn count_download(&mut self) -> anyhow::Result<()> {
        self.downloads += 1;
        ensure!(
            self.downloads <= MOST_DOWNLOADS,
            "none was trusted after {MOST_DOWNLOADS} downloads: delete those that are not needed"
        );
        Ok(())
    }
}

/// Spares the download of SBOMs and the like.
fn may_be_signature(referrer: &Descriptor) -> bool {
    // In the tag's index, cosign gives the type of a bundle's empty config for that of the bundle.
    let kinds = [BUNDLE, "application/vnd.dev.cosign.artifact.sig", "application/vnd.oci.empty"];
    let kind = referrer.artifact_type.as_deref().unwrap_or(BUNDLE);
    is_digest(&referrer.digest)
        && kinds.iter().any(|prefix| kind.starts_with(prefix))
        && referrer.annotations.get(PREDICATE_ANNOTATION).is_none_or(|it| it == PREDICATE)
}

/// Someone's word for some manifests, not yet checked.
struct Claim {
    message: Vec<u8>,
    signatures: Vec<Vec<u8>>,
    /// As `message` names them.
    digests: Vec<String>,
}

impl Claim {
    fn simple(layer: &Descriptor, payload: Vec<u8>) -> Option<Self> {
        let signature =
            BASE64_STANDARD.decode(layer.annotations[SIGNATURE_ANNOTATION].as_str()?).ok()?;
        let critical = &serde_json::from_slice::<Value>(&payload).ok()?["critical"];
        if critical["type"] != "cosign container image signature" {
            return None;
        }
        let digest = critical["image"]["docker-manifest-digest"].as_str()?.to_owned();
        Some(Self { message: payload, signatures: vec![signature], digests: vec![digest] })
    }

    fn in_bundle(bundle: &[u8]) -> Option<Self> {
        let decode = |field: &Value| BASE64_STANDARD.decode(field.as_str()?).ok();
        let envelope = &serde_json::from_slice::<Value>(bundle).ok()?["dsseEnvelope"];
        let payload = decode(&envelope["payload"])?;
        let statement: Value = serde_json::from_slice(&payload).ok()?;
        if envelope["payloadType"] != IN_TOTO || statement["predicateType"] != PREDICATE {
            return None;
        }
        // DSSE signs the payload behind its type and both lengths.
        let prefix = format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len());
        let signatures = envelope["signatures"].as_array()?.iter();
        let subjects = statement["subject"].as_array()?.iter();
        Some(Self {
            message: [prefix.as_bytes(), &payload].concat(),
            // cosign writes one. Each costs time to check.
            signatures: signatures.take(4).filter_map(|it| decode(&it["sig"])).collect(),
            digests: subjects
                .filter_map(|it| Some(format!("sha256:{}", it["digest"]["sha256"].as_str()?)))
                .collect(),
        })
    }

    fn check<'a>(&self, digest: &str, keys: &'a [SigningKey]) -> Result<&'a SigningKey, Unsigned> {
        let has_signed =
            |key: &&SigningKey| self.signatures.iter().any(|it| key.verifies(&self.message, it));
        let signer = keys.iter().find(has_signed).ok_or(Unsigned::OtherKey)?;
        if self.digests.iter().any(|it| it == digest) {
            Ok(signer)
        } else {
            Err(Unsigned::OtherDigest)
        }
    }
}
