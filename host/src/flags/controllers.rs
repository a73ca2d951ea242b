//! Decides which controllers run.

use std::collections::BTreeSet;

use wasm_ccm_base::settings::Controller;
use wasm_ccm_base::text::nearest;

use super::definition::Flags;
use crate::builtin::provider::{PROVIDERS, Provider};

pub fn select(
    flags: &Flags,
    provider: Option<&Provider>,
    notices: &mut Vec<String>,
) -> Result<BTreeSet<Controller>, String> {
    let items = flags.controllers.controllers.iter().map(|item| item.trim());
    let has_star = items.clone().any(|item| item == "*");
    let mut mentions = Vec::new();
    for item in items.filter(|item| !matches!(*item, "" | "*")) {
        let (name, wanted) = item.strip_prefix('-').map_or((item, true), |name| (name, false));
        match Controller::ALL.into_iter().find(|known| known.names().contains(&name)) {
            Some(controller) => mentions.push((controller, wanted)),
            None if !is_ignored(name) => return Err(unknown(name)),
            None if wanted => notices.push(format!("--controllers: {name} does not exist here")),
            None => {}
        }
    }
    // As in Go, the first mention wins.
    let mention = |controller| mentions.iter().find(|(c, _)| *c == controller).map(|(_, on)| *on);
    let is_default = |controller| match controller {
        Controller::Csr => false,
        Controller::Ipam => provider.is_none_or(|it| it.allocates_by_default),
        _ => true,
    };
    let mut selected: BTreeSet<_> = Controller::ALL
        .into_iter()
        .filter(|controller| mention(*controller).unwrap_or(has_star && is_default(*controller)))
        .collect();

    if !flags.controllers.configure_cloud_routes {
        selected.remove(&Controller::Route);
    }
    match (flags.ranges.allocate_node_cidrs, mention(Controller::Ipam)) {
        (false, Some(true)) => {
            notices.push("node-ipam-controller does not run without --allocate-node-cidrs".into());
        }
        (true, None) if !selected.contains(&Controller::Ipam) => notices.push(
            "this host assigns no pod ranges, despite --allocate-node-cidrs: if nothing else \
             does, add node-ipam-controller to --controllers"
                .into(),
        ),
        _ => {}
    }
    if !flags.ranges.allocate_node_cidrs {
        selected.remove(&Controller::Ipam);
    }
    if selected.is_empty() {
        notices.push("--controllers selects nothing: add * for the defaults".into());
    }
    Ok(selected)
}

fn is_ignored(name: &str) -> bool {
    PROVIDERS.iter().flat_map(|it| &it.ignored.controllers).any(|ignored| ignored == name)
}

fn unknown(name: &str) -> String {
    let hint = match nearest(name, Controller::ALL.into_iter().flat_map(Controller::names)) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("there are {}", Controller::ALL.map(Controller::name).join(", ")),
    };
    format!("--controllers: unknown controller {name:?}: {hint}")
}
