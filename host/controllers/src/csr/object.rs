//! The part of a CertificateSigningRequest that the host keeps.

use std::sync::Arc;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use serde::Deserialize;
use wasm_ccm_kube::watch::{self, Query, Store, Watched};

use super::request::Request;

const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kubelet-serving";

#[derive(PartialEq, Deserialize)]
#[serde(from = "CertificateSigningRequest")]
pub struct Csr {
    pub name: String,
    resource_version: String,
    /// While it is undecided, if a node made it.
    pub open: Option<Arc<Open>>,
}

#[derive(PartialEq)]
pub struct Open {
    /// Whole, since an approval is an update and the Talos CCM's role may not `get`.
    pub object: CertificateSigningRequest,
    pub request: Request,
}

impl From<CertificateSigningRequest> for Csr {
    fn from(object: CertificateSigningRequest) -> Self {
        let name = object.metadata.name.clone().unwrap_or_default();
        let resource_version = object.metadata.resource_version.clone().unwrap_or_default();
        let mut conditions =
            object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ours = object.spec.signer_name == SIGNER
            && !conditions.any(|it| matches!(it.type_.as_str(), "Approved" | "Denied" | "Failed"));
        let request = is_ours.then(|| Request::read(&object.spec)).flatten();
        Self {
            name,
            resource_version,
            open: request.map(|request| Arc::new(Open { object, request })),
        }
    }
}

impl Watched for Csr {
    fn key(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

pub fn watch_all(client: kube::Client) -> Store<Csr> {
    let field_selector = Some(format!("spec.signerName={SIGNER}"));
    watch::watch(client, Query { path: PATH.into(), label_selector: None, field_selector }, None)
}
