//! The `wasm-ccm` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    wasm_ccm::cli::main()
}
