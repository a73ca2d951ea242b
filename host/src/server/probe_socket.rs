//! Probes over a Unix socket. Unlike a port on the host's network, a file in a pod leads to that pod alone.

use std::fs;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio_util::task::AbortOnDropHandle;
use wasm_ccm_base::health::Health;

/// The whole reply of a host that is ready. Any other lists the reasons why it is not.
const READY: &str = "ok";
/// Below the chart's `timeoutSeconds`, so that the pod's Event has a reason.
const DEADLINE: Duration = Duration::from_secs(10);

/// Answers each connection with the host's state, until the handle is dropped.
pub fn serve(path: &Path, health: Health) -> anyhow::Result<AbortOnDropHandle<()>> {
    let listener = listen(path).with_context(|| {
        let path = path.display();
        format!("--probe-socket: cannot create {path}; name a new file in a writable directory")
    })?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                tokio::time::sleep(super::PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            };
            let reply = super::reasons_not_ready(&health).unwrap_or_else(|| READY.into());
            let _ = tokio::time::timeout(DEADLINE, stream.write_all(reply.as_bytes())).await;
        }
    })))
}

fn listen(path: &Path) -> std::io::Result<UnixListener> {
    // A restarted container finds the socket of its last run.
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

/// Fails unless a host answers. Gives the reasons why it is not ready, if there are any.
pub fn ask(path: &Path) -> anyhow::Result<Option<String>> {
    let read = || {
        let (mut stream, mut reply) = (UnixStream::connect(path)?, String::new());
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.read_to_string(&mut reply)?;
        ensure!(!reply.is_empty(), "it hung up");
        Ok(reply)
    };
    let reply = read().with_context(|| format!("no host answers at {}", path.display()))?;
    Ok(if reply == READY { None } else { Some(reply) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_restarted_host_takes_the_socket_over_and_reports_its_own_state() {
        let (directory, health) = (tempfile::tempdir().unwrap(), Health::new());
        let path = directory.path().join("probes");
        assert!(ask(&path).is_err());
        drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
        assert!(ask(&path).is_err());

        let _server = serve(&path, health.clone()).unwrap();
        assert_eq!(ask(&path).unwrap(), None);
        health.set("start", Err("still starting".into()));
        assert_eq!(ask(&path).unwrap().unwrap(), "[-]start: still starting\n");
    }

    #[tokio::test]
    async fn a_file_of_that_name_is_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = serve(file.path(), Health::new()).unwrap_err();
        assert!(error.to_string().starts_with("--probe-socket") && file.path().is_file());
    }
}
