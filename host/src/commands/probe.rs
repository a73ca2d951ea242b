//! `wasm-ccm probe`: what a kubelet runs in the pod.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::server::probe_socket;

#[derive(Debug, clap::Args)]
pub struct Args {
    check: Check,
    /// The host's --probe-socket
    socket: PathBuf,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Check {
    /// It answers, as for /livez
    Live,
    /// It can work, as for /readyz
    Ready,
}

pub fn run(Args { check, socket }: Args) -> anyhow::Result<ExitCode> {
    match (check, probe_socket::ask(&socket)?) {
        (Check::Ready, Some(reasons)) => anyhow::bail!("not ready:\n{}", reasons.trim_end()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
