//! A real control plane and the real host binary, for tests, the demo and benchmarks.
