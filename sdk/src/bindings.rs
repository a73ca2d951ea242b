//! Generated from `wit/`. Each role has a world of its own, so a plugin exports only those it names.

// The generated glue moves raw memory across the component boundary.
#![allow(unsafe_code, missing_docs, clippy::too_many_arguments, clippy::missing_safety_doc)]

mod services {
    wit_bindgen::generate!({
        path: "wit",
        world: "host-services",
        additional_derives: [PartialEq, Eq],
    });
}

pub use services::wasm_ccm::plugin as imports;

// Not a `role!`, whose `with` is an error for an interface that uses no types.
pub mod config_secrets {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package wasm-ccm:sdk; world secrets { export wasm-ccm:plugin/config-secrets@1.0.0; }",
        world: "wasm-ccm:sdk/secrets",
        pub_export_macro: true,
        export_macro_name: "config_secrets_role",
    });
    pub use config_secrets_role as export;
    pub use exports::wasm_ccm::plugin::config_secrets as api;
}

macro_rules! role {
    ($module:ident, $export:ident, $export_name:tt, $world:tt, $inline:tt) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                inline: $inline,
                world: $world,
                with: { "wasm-ccm:plugin/types@1.0.0": crate::bindings::imports::types },
                additional_derives: [PartialEq, Eq],
                pub_export_macro: true,
                export_macro_name: $export_name,
            });
            pub use exports::wasm_ccm::plugin::$module as api;
            pub use $export as export;
        }
    };
}

role!(
    plugin,
    plugin_role,
    "plugin_role",
    "wasm-ccm:sdk/plugin",
    "package wasm-ccm:sdk; world plugin { export wasm-ccm:plugin/plugin@1.0.0; }"
);
role!(
    instances,
    instances_role,
    "instances_role",
    "wasm-ccm:sdk/instances",
    "package wasm-ccm:sdk; world instances { export wasm-ccm:plugin/instances@1.0.0; }"
);
role!(
    policy,
    policy_role,
    "policy_role",
    "wasm-ccm:sdk/policy",
    "package wasm-ccm:sdk; world policy { export wasm-ccm:plugin/policy@1.0.0; }"
);
role!(
    routes,
    routes_role,
    "routes_role",
    "wasm-ccm:sdk/routes",
    "package wasm-ccm:sdk; world routes { export wasm-ccm:plugin/routes@1.0.0; }"
);
role!(
    load_balancers,
    load_balancers_role,
    "load_balancers_role",
    "wasm-ccm:sdk/load-balancers",
    "package wasm-ccm:sdk; world load-balancers { export wasm-ccm:plugin/load-balancers@1.0.0; }"
);
role!(
    cluster_ranges,
    cluster_ranges_role,
    "cluster_ranges_role",
    "wasm-ccm:sdk/cluster-ranges",
    "package wasm-ccm:sdk; world cluster-ranges { export wasm-ccm:plugin/cluster-ranges@1.0.0; }"
);
role!(
    diagnostics,
    diagnostics_role,
    "diagnostics_role",
    "wasm-ccm:sdk/diagnostics",
    "package wasm-ccm:sdk; world diagnostics { export wasm-ccm:plugin/diagnostics@1.0.0; }"
);
