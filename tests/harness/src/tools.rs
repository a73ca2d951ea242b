//! Where the servers and clients that `./dev` installed are found.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Cmd;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("the harness lies two levels below the root")
}

fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    base.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache")).join("wasm-ccm")
}

fn directories() -> Vec<PathBuf> {
    let mut directories = vec![cache().join("tools/bin"), cache().join("python/bin")];
    directories.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    directories.extend([cache().join("debian/usr/bin"), cache().join("release/bin")]);
    directories.extend(["/usr/sbin".into(), "/sbin".into()]);
    directories
}

pub(crate) fn search_path() -> OsString {
    env::join_paths(directories()).expect("no directory on PATH contains a colon")
}

/// A program from the cache of `./dev`, else from PATH.
pub fn tool(name: &str) -> Cmd {
    let found =
        directories().into_iter().map(|directory| directory.join(name)).find(|path| path.is_file());
    Cmd::new(found.unwrap_or_else(|| {
        panic!("{name} is not installed: `./dev test` installs or lists what tests need")
    }))
}

/// The Python that has `tests/requirements.txt` installed, started in the root of the checkout.
pub fn python() -> Cmd {
    let python = cache().join("python/bin/python");
    assert!(python.is_file(), "{} is missing: `./dev test` creates it", python.display());
    Cmd::new(python).current_dir(repository())
}
