//! Running a test where only loopback exists, for programs that have addresses built in.

use std::path::Path;
use std::time::Duration;

use crate::{Scratch, tool};

/// Set in the inner run, to the file that it creates once the body has passed.
const PROOF_VARIABLE: &str = "WASM_CCM_TEST_ISOLATED";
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
    let user_namespace: &[&str] =
        if rustix::process::geteuid().is_root() { &[] } else { &["--map-root-user"] };
    let output = tool("unshare")
        .args(user_namespace)
        .args(["--net", "--"])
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

/// Inside [`isolated`], makes an address such as `10.5.0.2/32`, or a whole IPv4 range, local.
pub async fn add_loopback_address(cidr: &str) {
    assert_isolated();
    tool("ip").args(["address", "add", cidr, "dev", "lo"]).ok().await;
}

pub(crate) fn assert_isolated() {
    assert!(std::env::var_os(PROOF_VARIABLE).is_some(), "this may only be done inside `isolated`");
}
