//! The plugins that are compiled into the program.

use std::sync::OnceLock;

use wasm_ccm_contract::Code;

pub struct Builtin {
    pub name: &'static str,
    pub component: &'static [u8],
    /// `sha256:HEX` of the component.
    pub digest: &'static str,
    /// Its file `config-marks`, by which other plugins know a config that is not theirs.
    pub config_marks: &'static str,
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

/// The setting that the SDK's `refuse_foreign` reads.
pub fn config_marks() -> (String, String) {
    let files: Vec<&str> = all().iter().map(|builtin| builtin.config_marks).collect();
    ("config-marks".to_owned(), files.join("\n"))
}

fn all() -> &'static [Builtin] {
    #[cfg(test)]
    register(&[
        Builtin { name: "rules", component: &[], digest: "", config_marks: "" },
        Builtin { name: "talos", component: &[], digest: "", config_marks: "" },
    ]);
    BUILTINS.get().copied().unwrap_or_default()
}
