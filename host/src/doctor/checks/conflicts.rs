//! Whether another program does the host's work too.

use k8s_openapi::api::core::v1::{Container, Pod};
use wasm_ccm_base::settings::Controller;

use super::unreadable;
use crate::doctor::facts::{Facts, LeaseState};
use crate::doctor::report::{CheckResult, Level, some_of};
use crate::objects::{PROGRAM, command_line, runs, text};

/// In the name of every upstream CCM's image and Lease.
const MANAGER: &str = "cloud-controller-manager";

pub fn managers(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "other-ccm";
    if let Err(error) = &facts.leases {
        return unreadable(CHECK, "list Leases", error);
    }
    let is_other_ccm = |lease: &&LeaseState| {
        lease.is_live
            && (lease.name.name.contains(MANAGER) || lease.is_from_a_host())
            && facts.lease.as_ref() != Some(&lease.name)
    };
    let leading = facts.leases.iter().flatten().filter(is_other_ccm).map(|lease| {
        let (program, holder) = (lease.writer.as_deref().unwrap_or("a CCM"), &lease.holder);
        format!("{program} holds the Lease {} as {holder}", lease.name)
    });
    let leading: Vec<String> = leading.collect();

    let is_manager = |container: &&Container| runs(container, MANAGER) && !runs(container, PROGRAM);
    let mut installed = Vec::new();
    let mut is_unelected = false;
    for workload in facts.workloads.iter().flatten().filter(|it| it.wanted_pods > Some(0)) {
        if let Some(container) = workload.pod.containers.iter().find(is_manager) {
            let unelected = is_on(&command_line(container), "--leader-elect") == Some(false);
            let remark = if unelected { "runs without a Lease" } else { "is installed" };
            installed.push(format!(
                "{} {} {remark}",
                workload.kind.to_lowercase(),
                workload.name()
            ));
            is_unelected |= unelected;
        }
    }
    let finding = if is_unelected || !leading.is_empty() {
        Level::Failure
            .of(CHECK, "another cloud-controller-manager is at work, and both write to Nodes")
            .details(leading.into_iter().chain(installed))
            .fix("scale it to zero or uninstall it; for a second cloud, load its provider into this host")
    } else if !installed.is_empty() {
        Level::Warning
            .of(CHECK, "another cloud-controller-manager is installed, and may take the lead")
            .details(installed)
            .fix("uninstall it once the migration is done")
    } else {
        Level::Ok.of(CHECK, "no other cloud-controller-manager was found")
    };
    vec![finding]
}

pub fn allocator(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "other-ipam";
    if !facts.setup.as_ref().is_some_and(|setup| setup.runs(Controller::Ipam)) {
        return Vec::new();
    }
    let pods = match &facts.control_plane {
        Ok(pods) => pods,
        Err(error) => return unreadable(CHECK, "list the pods in kube-system", error),
    };
    let managers: Vec<(&str, bool)> = pods.iter().filter_map(controller_manager).collect();
    let allocating: Vec<&str> =
        managers.iter().filter(|(_, on)| *on).map(|(name, _)| *name).collect();
    let finding = if managers.is_empty() {
        Level::Skipped.of(CHECK, "kube-controller-manager runs in no pod: see for yourself that it assigns no pod ranges")
    } else if allocating.is_empty() {
        Level::Ok.of(CHECK, "kube-controller-manager assigns no pod ranges")
    } else {
        Level::Failure
            .of(
                CHECK,
                "kube-controller-manager assigns pod ranges too, so two Nodes can get the same",
            )
            .details([some_of(&allocating)])
            .fix("add -node-ipam-controller to its --controllers")
            .hints()
    };
    vec![finding]
}

/// Its name, and whether it assigns pod ranges.
fn controller_manager(pod: &Pod) -> Option<(&str, bool)> {
    let container =
        pod.spec.as_ref()?.containers.iter().find(|it| runs(it, "kube-controller-manager"))?;
    Some((text(&pod.metadata.name), allocates(&command_line(container))))
}

pub(super) fn allocates(flags: &[&str]) -> bool {
    let lists = flags.iter().enumerate().filter_map(|(index, flag)| match *flag {
        "--controllers" => flags.get(index + 1).copied(),
        _ => flag.strip_prefix("--controllers="),
    });
    let items: Vec<&str> = lists.flat_map(|list| list.split(',')).collect();
    // The first mention wins.
    let mention =
        items.iter().find(|it| Controller::Ipam.names().contains(&it.trim_start_matches('-')));
    let by_default = items.is_empty() || items.contains(&"*");
    is_on(flags, "--allocate-node-cidrs") == Some(true)
        && mention.map_or(by_default, |item| !item.starts_with('-'))
}

/// The value of a Go program's boolean flag, if it is given.
fn is_on(flags: &[&str], name: &str) -> Option<bool> {
    flags.iter().rev().find_map(|flag| match flag.strip_prefix(name)? {
        "" => Some(true),
        rest => Some(matches!(rest.strip_prefix('=')?, "1" | "t" | "T" | "true" | "True" | "TRUE")),
    })
}
