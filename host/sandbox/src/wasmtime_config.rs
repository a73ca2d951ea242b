//! The settings of wasmtime.

use std::num::NonZeroUsize;

use wasmtime::{Config, Engine, WasmBacktraceDetails};

/// Native stack for a plugin's own frames.
pub const STACK_LIMIT: usize = 512 << 10;

/// The host and its compiler must agree on all of this.
pub fn new_engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    // Naming the target turns off the use of this CPU's extensions, so the result runs anywhere.
    config
        .target(&target_lexicon::HOST.to_string())?
        .epoch_interruption(true)
        .max_wasm_stack(STACK_LIMIT)
        .generate_address_map(false)
        .native_unwind_info(false)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .wasm_backtrace_max_frames(NonZeroUsize::new(1));
    Engine::new(&config)
}
