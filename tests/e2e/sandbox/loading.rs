//! Many loads, or one slow one, hold up nobody else.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures::future::join_all;
use tempfile::TempDir;
use wasm_ccm_contract::Code;
use wasm_ccm_sandbox::Sandbox;
use wasm_ccm_sandbox::compiler::Compiler;

use super::files::{IMPOSTOR, assemble, cache};
use super::{attempt, compile, configure};
use crate::fixtures;
use crate::support::{BINARY, eventually};

/// A sandbox whose compiler first runs this shell text in `directory`.
fn sandbox_with_script(directory: &TempDir, script: &str) -> Sandbox {
    let (home, program) = (directory.path().display(), directory.path().join("compiler"));
    let script = format!("#!/bin/sh\ncd '{home}'\n{script}\nexec '{BINARY}' \"$@\"\n");
    std::fs::write(&program, script).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    Sandbox::with_compiler(Some(directory.path().to_owned()), Compiler::new(program)).unwrap()
}

fn component(number: u32) -> Code {
    let text = IMPOSTOR.replace("(core module $m", &format!("(core module $m (memory {number})"));
    Code::new(assemble(&text)).unwrap()
}

fn starts(directory: &Path) -> usize {
    std::fs::read_to_string(directory.join("starts")).unwrap_or_default().lines().count()
}

#[tokio::test]
async fn a_compile_that_does_not_end_holds_up_no_other() {
    let directory = cache();
    let first_hangs = "[ -e starts ] || { echo >starts; exec /bin/sleep 3600; }";
    let sandbox = sandbox_with_script(&directory, first_hangs);
    let (slow, quick) = (component(1), component(2));
    let other = async {
        eventually("the first compiler to start", async || starts(directory.path()) == 1).await;
        let compile = tokio::spawn({
            let sandbox = sandbox.clone();
            async move { sandbox.compile(&quick).await }
        });
        eventually("the second compile to end", async || compile.is_finished()).await;
        compile.await.unwrap().unwrap();
    };
    tokio::select! {
        ended = sandbox.compile(&slow) => panic!("the first compile ended: {:?}", ended.err()),
        () = other => {}
    }
}

#[tokio::test]
async fn plugins_with_the_same_code_share_one_compile_even_if_it_fails() {
    let directory = cache();
    let sandbox = sandbox_with_script(&directory, "echo >>starts");
    let damaged = Code::new([assemble(IMPOSTOR), vec![0xff]].concat()).unwrap();
    for (code, is_valid, expected) in [(component(1), true, 1), (damaged, false, 2)] {
        let results = join_all((0..20).map(|_| sandbox.compile(&code))).await;
        assert!(results.iter().all(|result| result.is_ok() == is_valid));
        assert_eq!(starts(directory.path()), expected);
    }
}

/// Each load computes for a small part of its limit, and all together for many times that.
#[tokio::test]
async fn plugins_that_wait_for_a_cpu_still_load_and_let_running_ones_go_first() {
    const LOADS: usize = 200;
    let compiled = compile(fixtures::component("unruly").await).await.unwrap();
    let running = configure("running", compiled.clone(), "", "").await.unwrap();
    let (begun, ended) = (Cell::new(0), Cell::new(0));
    let load = async |work: u32| {
        begun.set(begun.get() + 1);
        let config = format!("at-load=work {work}");
        let loaded =
            configure("new", compiled.clone(), &config, "limits: {deadline: 1500ms}").await;
        ended.set(ended.get() + 1);
        loaded.err()
    };
    let refusals = join_all((0..LOADS).map(|_| load(20_000_000))).await;
    assert_eq!(refusals.into_iter().flatten().next(), None);

    ended.set(0);
    let call = async {
        while begun.get() < 2 * LOADS {
            tokio::task::yield_now().await;
        }
        for _ in 0..2 {
            attempt(&running, "count").await.unwrap();
        }
        ended.get()
    };
    let (_, ended_first) = tokio::join!(join_all((0..LOADS).map(|_| load(0))), call);
    assert!(ended_first < LOADS / 2, "two calls waited for {ended_first} loads");
}
