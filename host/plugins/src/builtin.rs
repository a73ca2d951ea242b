//! The plugins that are compiled into the program.

use std::sync::OnceLock;

use wasm_ccm_contract::Code;

pub struct Builtin {
    pub name: &'static str,
    pub component: &'static [u8],
    /// `sha256:HEX` of the component.
    pub digest: &'static str,
}

/// Only the binary embeds them, so that editing a plugin recompiles no other crate of the host.
static BUILTINS: OnceLock<&[Builtin]> = OnceLock::new();

/// To be called at start. Later calls do nothing.
pub fn register(builtins: &'static [Builtin]) {
    BUILTINS.get_or_init(|| builtins);
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().iter().map(|builtin| builtin.name)
}

/// Costs no memory until it is compiled.
pub fn code(name: &str) -> Option<Code> {
    let builtin = all().iter().find(|builtin| builtin.name == name)?;
    Some(Code::embedded(builtin.component, builtin.digest))
}

fn all() -> &'static [Builtin] {
    #[cfg(test)]
    register(&[
        Builtin { name: "rules", component: &[], digest: "" },
        Builtin { name: "talos", component: &[], digest: "" },
    ]);
    BUILTINS.get().copied().unwrap_or_default()
}
