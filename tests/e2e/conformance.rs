//! What every provider must do, whatever its cloud: see `docs/conformance.md`.

mod cloud;
mod gce;
mod hcloud;
mod provider;
mod proxmox;
mod suite;
mod talos;

use std::collections::BTreeSet;

use wasm_ccm_contract::Code;
use wasm_ccm_plugins::builtin;

use self::cloud::Cloud;
use self::provider::Provider;
use self::suite::Rule;
use crate::fixtures;
use crate::support::{BINARY, isolated};

/// Holds a provider to the suite, where only loopback exists and only its cloud's variables are set.
///
/// Make it the test's only statement: the test runs again in a process of its own.
async fn conforms<C: Cloud>(code: Code) {
    isolated(async {
        let compiled = provider::compile(BINARY, &code).await;
        let mut cloud = C::start().await;
        // SAFETY: this test is alone in its process, and no name is being resolved, which is when C
        // code would read the environment.
        #[expect(unsafe_code)]
        unsafe {
            std::env::vars_os().for_each(|(name, _)| std::env::remove_var(name));
            cloud.env().into_iter().for_each(|(name, value)| std::env::set_var(name, value));
        }
        let provider = Provider::start(compiled, &cloud.config()).await;
        let violations = suite::run(&provider, &mut cloud).await;
        let lines: Vec<_> = violations.iter().map(ToString::to_string).collect();
        assert!(lines.is_empty(), "the provider breaks the contract:\n{}", lines.join("\n"));
    })
    .await;
}

fn built_in(name: &str) -> Code {
    builtin::register(wasm_ccm::builtin::BUILTINS);
    builtin::code(name).unwrap()
}

#[tokio::test]
async fn talos_conforms() {
    conforms::<talos::TalosCloud>(built_in("talos")).await;
}

#[tokio::test]
async fn gce_conforms() {
    conforms::<gce::GceCloud>(built_in("gce")).await;
}

#[tokio::test]
async fn hcloud_conforms() {
    conforms::<hcloud::HetznerCloud>(built_in("hcloud")).await;
}

#[tokio::test]
async fn proxmox_conforms() {
    conforms::<proxmox::ProxmoxCloud>(built_in("proxmox")).await;
}

/// `unruly` has no endpoint, and answers without a look at the cloud.
#[tokio::test]
async fn a_provider_that_calls_everything_gone_or_found_is_caught() {
    use Rule::*;
    let code = Code::new(fixtures::component("unruly").await).unwrap();
    let compiled = provider::compile(BINARY, &code).await;
    let rules = [
        Found, OneEach, Paging, Unknown, Foreign, Denied, Throttled, Partial, Recovery, Stopped,
        Gone,
    ];
    for config in ["", "stumble=yes"] {
        let provider = Provider::start(compiled.clone(), config).await;
        let violations = suite::run(&provider, &mut proxmox::ProxmoxCloud::start().await).await;
        let broken: BTreeSet<_> = violations.iter().map(|violation| violation.rule).collect();
        assert_eq!(broken, BTreeSet::from(rules), "with {config:?}");
    }
}
