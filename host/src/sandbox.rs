//! Runs plugins. No other module names `wasmtime`.

pub mod contract;
