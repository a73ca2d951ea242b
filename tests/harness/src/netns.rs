//! Running a test where only loopback exists, for programs that have addresses built in.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::{Scratch, tool};

/// Set in the inner run, to the file that it creates once the body has passed.
/// `tests/cluster/enclose.sh` sets it too.
const PROOF_VARIABLE: &str = "WASM_CCM_TEST_ISOLATED";
/// Set in a program that [`start_over_isolated`] has started.
const STARTED_OVER: &str = "WASM_CCM_STARTED_OVER";
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

/// Runs the calling test again in a new network namespace, and awaits `body` only there.
///
/// Make it the test's only statement: `isolated(async { ... }).await`.
pub async fn isolated(body: impl Future<Output = ()>) {
    if let Some(proof) = std::env::var_os(PROOF_VARIABLE) {
        tool("ip").args(["link", "set", "lo", "up"]).ok().await;
        body.await;
        std::fs::write(proof, "").expect("report to the outer test");
        return;
    }
    let thread = std::thread::current();
    let test = thread.name().expect("the test runner names each thread after its test");
    let scratch = Scratch::create();
    let proof = scratch.path().join("passed");
    let output = tool("unshare")
        .args(unshare_args())
        .arg(std::env::current_exe().expect("the path of the test binary"))
        .args(["--exact", test])
        .inherit_env()
        .env(PROOF_VARIABLE, &proof)
        .time_limit(TIME_LIMIT)
        .run()
        .await;
    assert!(
        output.status.success() && Path::new(&proof).exists(),
        "{test} did not pass in its own network namespace (making one takes root or unprivileged user namespaces):\n{}\n{}",
        output.stdout,
        output.stderr
    );
}

/// Replaces this whole program by itself in a new network namespace, and returns only there.
pub async fn start_over_isolated() -> anyhow::Result<()> {
    if std::env::var_os(STARTED_OVER).is_none() {
        let error = Command::new("unshare")
            .args(unshare_args())
            .arg(std::env::current_exe().context("cannot find this program's own file")?)
            .args(std::env::args_os().skip(1))
            .env(STARTED_OVER, "1")
            .exec();
        return Err(error).context("cannot run unshare, which util-linux provides");
    }
    let links = tool("ip").args(["-oneline", "link", "show", "up"]).ok().await;
    ensure!(links.is_empty(), "this is not a new network namespace: unset {STARTED_OVER}");
    tool("ip").args(["link", "set", "lo", "up"]).ok().await;
    Ok(())
}

fn unshare_args() -> impl Iterator<Item = &'static str> {
    let is_root = rustix::process::geteuid().is_root();
    (!is_root).then_some("--map-root-user").into_iter().chain(["--net", "--"])
}

/// Inside [`isolated`], makes an address such as `10.5.0.2/32`, or a whole IPv4 range, local.
pub async fn add_loopback_address(cidr: &str) {
    assert_isolated();
    tool("ip").args(["address", "add", cidr, "dev", "lo"]).ok().await;
}

pub(crate) fn assert_isolated() {
    assert!(std::env::var_os(PROOF_VARIABLE).is_some(), "this may only be done inside `isolated`");
}
