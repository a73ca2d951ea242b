//! Runs this program again for each scenario, inside `enclose.sh`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use tokio::process::Command;
use wasm_ccm_harness::{Cmd, repository};

use crate::scenarios::Scenario;

const SCENARIO_VARIABLE: &str = "WASM_CCM_CLUSTER_SCENARIO";

/// What a kubelet would change for the whole kernel.
const KUBELET_SYSCTLS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

pub fn script(name: &str) -> PathBuf {
    repository().join("tests/cluster").join(name)
}

/// A program whose temporary files cannot stay behind.
pub fn enclosed(program: PathBuf) -> Cmd {
    Cmd::new(script("enclose.sh")).arg(program).env("HOME", "/run")
}

/// The scenario that this process is to run, if it is an enclosed one.
pub fn own_scenario() -> Option<Scenario> {
    let name = std::env::var(SCENARIO_VARIABLE).ok()?;
    assert_eq!(std::process::id(), 1, "this process is not enclosed: unset {SCENARIO_VARIABLE}");
    Some(Scenario::from_str(&name, false).expect("the name of a scenario"))
}

/// Says what this machine lacks, if anything.
pub async fn check() -> anyhow::Result<()> {
    let status = Command::new(script("enclose.sh")).arg("--check").status().await?;
    ensure!(status.success(), "this machine cannot run a cluster");
    Ok(())
}

/// Returns once the cluster and its cgroups are gone.
pub async fn run(scenario: Scenario) -> anyhow::Result<()> {
    let before = kubelet_sysctls()?;
    let status = Command::new("setpriv")
        .args(["--pdeathsig", "KILL"])
        .args([script("enclose.sh"), std::env::current_exe()?])
        .args(std::env::args_os().skip(1))
        .env(SCENARIO_VARIABLE, scenario.to_string())
        .status()
        .await
        .context("cannot run setpriv, which util-linux provides")?;
    ensure!(kubelet_sysctls()? == before, "one of {KUBELET_SYSCTLS:?} has changed from {before:?}");
    ensure!(status.success(), "{status}; see above");
    Ok(())
}

fn kubelet_sysctls() -> anyhow::Result<Vec<String>> {
    let read = |name| {
        let path = format!("/proc/sys/{name}");
        std::fs::read_to_string(&path).context(path)
    };
    KUBELET_SYSCTLS.into_iter().map(read).collect()
}
