//! Compiled code on disk. It is native code, so only files that nobody else could write are used.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use rustix::fs::{Mode, OFlags};

/// Beyond either, the files that were used longest ago are deleted.
const SIZE_LIMIT: u64 = 256 << 20;
const FILE_LIMIT: usize = 128;

const CLAIM_POLL: Duration = Duration::from_millis(50);

/// A directory that several hosts may share.
pub struct Directory {
    path: PathBuf,
}

impl Directory {
    /// A level of our own, because anyone may write to the root of an `emptyDir` volume.
    pub fn under(parent: &Path) -> Self {
        Self { path: parent.join("compiled") }
    }

    /// The file, if it is there and can be trusted.
    pub fn open(&self, name: &str) -> Option<File> {
        let file = open_in(&self.trusted().ok()?, name, OFlags::RDONLY).ok()?;
        file.metadata().ok().filter(|metadata| metadata.is_file() && is_ours(metadata))?;
        // Marks it as used. A read-only directory is never pruned, so failing there is fine.
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Copies `content` in, whole or not at all.
    pub fn store(&self, name: &str, content: &mut File) -> anyhow::Result<PathBuf> {
        let path = self.path.join(name);
        let mut write = || -> io::Result<()> {
            self.create()?;
            self.prune(content.metadata()?.len())?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
            content.rewind()?;
            io::copy(content, draft.as_file_mut())?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write to {}", self.path.display()))?;
        Ok(path)
    }

    /// Waits while another host compiles the same file. The claim only saves work, so it may fail.
    pub async fn claim(&self, name: &str, patience: Duration) -> Option<File> {
        let flags = OFlags::RDWR | OFlags::CREATE;
        let lock = open_in(&self.create().ok()?, &format!("{name}.lock"), flags).ok()?;
        let wait = async {
            while let Err(TryLockError::WouldBlock) = lock.try_lock() {
                tokio::time::sleep(CLAIM_POLL).await;
            }
        };
        tokio::time::timeout(patience, wait).await.ok()?;
        Some(lock)
    }

    fn create(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o755).create(&self.path)?;
        self.trusted()
    }

    fn trusted(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let directory = File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
        if is_ours(&directory.metadata()?) {
            Ok(directory)
        } else {
            Err(io::Error::other("another user owns it or may write to it"))
        }
    }

    /// Makes room for one more file. A host that has mapped a deleted file keeps its pages.
    fn prune(&self, incoming: u64) -> io::Result<()> {
        let mut files: Vec<_> = fs::read_dir(&self.path)?
            .filter_map(|entry| {
                let entry = entry.ok()?;
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), entry.path()))
            })
            .collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = incoming;
        for (newer, (_, size, path)) in files.into_iter().enumerate() {
            total += size;
            if total > SIZE_LIMIT || newer + 1 >= FILE_LIMIT {
                // Another host may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn open_in(directory: &File, name: &str, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn is_ours(metadata: &Metadata) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid())
        && metadata.mode() & 0o022 == 0
}

/// A file without a name, which on Linux needs no writable file system.
pub fn anonymous_file() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::memfd_create("plugin", rustix::fs::MemfdFlags::CLOEXEC)?.into());
    #[cfg(not(target_os = "linux"))]
    tempfile::tempfile()
}

/// A path to this very file, whatever has happened to its name since it was checked.
pub fn path_of(file: &File) -> String {
    let descriptors = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    format!("{descriptors}/{}", file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(directory: &Directory, name: &str) -> anyhow::Result<PathBuf> {
        directory.store(name, &mut anonymous_file().unwrap())
    }

    #[test]
    fn what_others_could_have_written_is_not_used() {
        let parent = tempfile::tempdir().unwrap();
        let directory = Directory::under(parent.path());
        let path = store(&directory, "a").unwrap();
        assert!(directory.open("a").is_some());

        std::os::unix::fs::symlink(&path, directory.path.join("link")).unwrap();
        assert!(directory.open("link").is_none());

        fs::set_permissions(&path, Permissions::from_mode(0o664)).unwrap();
        assert!(directory.open("a").is_none());

        store(&directory, "b").unwrap();
        fs::set_permissions(&directory.path, Permissions::from_mode(0o777)).unwrap();
        assert!(directory.open("b").is_none());
        assert!(store(&directory, "c").is_err());
    }

    #[test]
    fn the_file_used_longest_ago_makes_room() {
        let parent = tempfile::tempdir().unwrap();
        let directory = Directory::under(parent.path());
        for (age, name) in [(20, "used"), (10, "unused")] {
            let file = File::options().write(true).open(store(&directory, name).unwrap()).unwrap();
            file.set_len(SIZE_LIMIT / 2 + u64::from(name == "unused")).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        directory.open("used").unwrap();
        store(&directory, "new").unwrap();
        let kept = ["used", "unused", "new"].map(|name| directory.open(name).is_some());
        assert_eq!(kept, [true, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn one_host_at_a_time_claims_a_file() {
        let parent = tempfile::tempdir().unwrap();
        let directory = Directory::under(parent.path());
        let patience = Duration::from_secs(1);
        let _first = directory.claim("a", patience).await.unwrap();
        assert!(directory.claim("a", patience).await.is_none());
        assert!(directory.claim("b", patience).await.is_some());
    }
}
