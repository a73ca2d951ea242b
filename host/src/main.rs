//! The `wasm-ccm` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(code) = wasm_ccm::sandbox::compiler::run_if_asked() {
        return code;
    }
    wasm_ccm::cli::main()
}
