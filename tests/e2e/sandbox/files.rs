//! Files that are not plugins, and the way from a good one to native code.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::{Code, LoadError};
use wasm_ccm_egress::Connector;
use wasm_ccm_sandbox::compiler::Compiler;
use wasm_ccm_sandbox::{Inputs, Plugin, Sandbox};

use super::assert_says;
use crate::fixtures;
use crate::support::BINARY;

/// Exports the right names with the wrong types.
pub const IMPOSTOR: &str = r#"(component
    (core module $m (func (export "f")))
    (core instance $i (instantiate $m))
    (func $f (canon lift (core func $i "f")))
    (instance $plugin (export "describe" (func $f)) (export "configure" (func $f)))
    (export "wasm-ccm:plugin/plugin@1.0.0" (instance $plugin)))"#;

fn sandbox(cache: &Path, compiler: Compiler) -> Sandbox {
    Sandbox::with_compiler(Some(cache.to_owned()), compiler).unwrap()
}

/// Not a `Scratch`, since compiled code cannot be mapped from a `noexec` mount.
pub fn cache() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn assemble(text: &str) -> Vec<u8> {
    wat::parse_str(text).unwrap()
}

async fn refusal(sandbox: &Sandbox, bytes: Vec<u8>) -> String {
    let inputs = Inputs {
        name: "p".into(),
        config: String::new(),
        options: vec![],
        grant: Arc::default(),
        files: Connector::new(None, "default".into()).config_files("p", &Grant::default()),
    };
    let load =
        async { Plugin::describe(&sandbox.compile(&Code::new(bytes)?).await?, &inputs).await };
    match load.await {
        Err(LoadError::Invalid(message)) => message,
        other => panic!("not refused as invalid: {other:?}"),
    }
}

#[tokio::test]
async fn a_file_that_is_no_plugin_is_refused_with_the_reason() {
    let cache = cache();
    let sandbox = sandbox(cache.path(), Compiler::new(BINARY));
    let whole = fixtures::component("unruly").await;
    let greedy = IMPOSTOR.replace("(core module $m", "(core module $m (memory 65536)");
    for (bytes, expected) in [
        (whole[..whole.len() / 2].to_vec(), "not a valid component"),
        ([whole.clone(), vec![0; Code::SIZE_LIMIT]].concat(), "larger than 64Mi"),
        (assemble("(module)"), "core WebAssembly module"),
        (assemble(&IMPOSTOR.replace("@1.0.0", "@2.0.0")), "exports [wasm-ccm:plugin/plugin@2.0.0]"),
        (assemble(&IMPOSTOR.replace("configure", "other")), "does not have export `configure`"),
        (assemble(IMPOSTOR), "`describe` failed"),
        (assemble(&greedy), "more memory than 64Mi"),
        (
            assemble(r#"(component (import "a:b/shell" (instance (export "run" (func)))))"#),
            "a:b/shell",
        ),
    ] {
        assert_says(&refusal(&sandbox, bytes).await, expected);
    }
}

#[tokio::test]
async fn code_that_is_too_costly_to_compile_ends_only_the_compiler() {
    let cache = cache();
    let sandbox = sandbox(cache.path(), Compiler::new(BINARY).with_memory(24 << 20));
    let body = "(drop (call $f (i32.const 1)))".repeat(50_000);
    let costly =
        format!("(component (core module (func $f (param i32) (result i32) {body} unreachable)))");
    assert_says(
        &refusal(&sandbox, assemble(&costly)).await,
        "compiling needs more memory than 24Mi",
    );
    sandbox.compile(&Code::new(assemble(IMPOSTOR)).unwrap()).await.unwrap();
}

#[tokio::test]
async fn compiled_code_is_reused_only_from_a_cache_that_can_be_trusted() {
    let (cache, code) = (cache(), Code::new(assemble(IMPOSTOR)).unwrap());
    let with_compiler =
        async |cache: &Path| sandbox(cache, Compiler::new(BINARY)).compile(&code).await;
    let is_cached =
        async || sandbox(cache.path(), Compiler::new("false")).compile(&code).await.is_ok();
    assert!(!is_cached().await);
    with_compiler(cache.path()).await.unwrap();
    assert!(is_cached().await);

    let file =
        sandbox(cache.path(), Compiler::new(BINARY)).precompile(&code, cache.path()).await.unwrap();
    std::fs::write(&file, "damaged").unwrap();
    assert!(!is_cached().await);
    with_compiler(cache.path()).await.unwrap();
    assert!(is_cached().await);

    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o666)).unwrap();
    assert!(!is_cached().await);

    // No directory can be made under a file, so the code stays in memory.
    assert_eq!(with_compiler(&file).await.unwrap().digest(), code.digest());
}
