//! Tells a standby when to read the Lease again: as it changes, or often if it cannot be watched.

use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use wasm_ccm_base::settings::ElectionSettings;

/// Without a watch, a released Lease is still noticed this soon.
const POLL: Duration = Duration::from_millis(400);
/// The server ends each watch before this, so a longer one is dead.
const LONGEST_WATCH: Duration = Duration::from_secs(55);
const AFTER_REFUSAL: Duration = Duration::from_secs(300);

pub struct LeaseWatch {
    /// Whether the watch runs. It is also marked as changed by everything that the watch sends.
    watching: watch::Receiver<bool>,
    retry_period: Duration,
    _task: AbortOnDropHandle<()>,
}

impl LeaseWatch {
    pub fn new(client: kube::Client, settings: &ElectionSettings) -> Self {
        let ElectionSettings { namespace, name, retry_period, .. } = settings.clone();
        let uri = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases\
             ?watch=true&timeoutSeconds=45&fieldSelector=metadata.name%3D{name}"
        );
        let (ring, watching) = watch::channel(false);
        let task = tokio::spawn(async move {
            loop {
                let status = timeout(LONGEST_WATCH, listen(&client, &uri, &ring)).await;
                ring.send_if_modified(std::mem::take);
                if status == Ok(Some(StatusCode::FORBIDDEN)) {
                    tracing::debug!("polling the Lease, since our role may not watch it");
                    sleep(AFTER_REFUSAL).await;
                }
                sleep(retry_period).await;
            }
        });
        Self { watching, retry_period, _task: AbortOnDropHandle::new(task) }
    }

    /// Also returns each retry period, so that a watch that has gone silent costs no more.
    pub async fn changed(&mut self) {
        let watching = *self.watching.borrow();
        let patience = if watching { self.retry_period } else { self.retry_period.min(POLL) };
        if let Ok(Err(_)) = timeout(patience, self.watching.changed()).await {
            sleep(patience).await;
        }
    }
}

async fn listen(
    client: &kube::Client,
    uri: &str,
    ring: &watch::Sender<bool>,
) -> Option<StatusCode> {
    let mut reply = client.send(Request::get(uri).body(Body::empty()).ok()?).await.ok()?;
    while reply.status().is_success() && matches!(reply.frame().await, Some(Ok(_))) {
        ring.send_replace(true);
    }
    Some(reply.status())
}
