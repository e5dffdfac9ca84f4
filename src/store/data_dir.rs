//! The directory in which one server keeps its files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// Proof that no other server uses the directory. The kernel drops the lock with the process, however that ends.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Creates the directory if need be, and takes it.
    pub fn lock(path: impl AsRef<Path>) -> anyhow::Result<Self> {
        let path = path.as_ref();
        let unusable = || format!("cannot use the data directory {}", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock_path = path.join("lock");
        let mut lock = File::options().create(true).append(true).open(&lock_path).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "another workmesh server (process {}) is using the data directory {}: stop it, or pass another --data-dir",
                fs::read_to_string(&lock_path).unwrap_or_default().trim(),
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id())).with_context(unusable)?;
        Ok(Self { path: path.canonicalize().with_context(unusable)?, _lock: lock })
    }

    /// Absolute, and free of symbolic links.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_server_is_refused_and_told_who_has_the_directory() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("new/data");
        let _first = DataDir::lock(&path).unwrap();
        let error = DataDir::lock(&path).unwrap_err().to_string();
        assert!(error.contains(&format!("process {}", std::process::id())), "{error}");
    }
}
