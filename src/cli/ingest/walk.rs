//! Finds the files to send.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::api::{FileKey, Upload};
use crate::spool::{MARKER, readable};

pub struct Source {
    pub path: PathBuf,
    pub size: u64,
    modified: (i64, i64),
    /// How many of the folders above it belong to what was named.
    depth: usize,
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<Source>,
    /// Links, pipes and the like, which are not files to send.
    pub skipped: Vec<(PathBuf, &'static str)>,
    pub unreadable: Vec<(PathBuf, String)>,
}

/// Follows a link that is named, and none that is found.
pub fn walk(roots: &[PathBuf]) -> Found {
    let mut found = Found::default();
    for root in roots {
        match root.canonicalize() {
            Ok(root) => found.add_tree(&root),
            Err(error) => found.unreadable.push((root.clone(), error.to_string())),
        }
    }
    found.files.sort_by(|one, other| one.path.cmp(&other.path));
    found.files.dedup_by(|one, other| one.path == other.path);
    found
}

impl Found {
    fn add_tree(&mut self, root: &Path) {
        let mut entries = WalkDir::new(root).into_iter();
        while let Some(entry) = entries.next() {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((file, entry)) if file.is_file() => self.files.push(Source::new(entry, &file)),
                Ok((file, entry)) if !file.is_dir() => self.skipped.push((entry.into_path(), "not a regular file")),
                Ok((_, entry)) if entry.depth() > 0 && entry.path().join(MARKER).is_file() => {
                    entries.skip_current_dir();
                    self.skipped.push((entry.into_path(), "a pipeline's own directory"));
                }
                Ok(_) => {}
                Err(error) => {
                    let reason = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    self.unreadable.push((error.path().unwrap_or(root).to_owned(), reason));
                }
            }
        }
    }
}

impl Source {
    fn new(entry: DirEntry, file: &Metadata) -> Self {
        Self {
            depth: entry.depth(),
            path: entry.into_path(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }

    /// A file counts as taken for as long as its path, size and date stay the same.
    pub fn key(&self, salt: &str) -> FileKey {
        let (seconds, nanoseconds) = self.modified;
        let name = readable(self.path.file_name().unwrap_or_default());
        FileKey { name, key: format!("{salt}{}:{seconds}.{nanoseconds}:{}", self.size, readable(&self.path)) }
    }

    pub fn upload(&self, key: &str) -> Upload {
        let folders: Vec<_> = self.path.iter().rev().skip(1).take(self.depth).collect();
        Upload {
            name: self.path.file_name().map(readable),
            source_path: Some(readable(&self.path)),
            folder: Some(readable(folders.into_iter().rev().collect::<PathBuf>())),
            modified_at: jiff::Timestamp::new(self.modified.0, self.modified.1 as i32).ok(),
            key: Some(key.to_owned()),
        }
    }

    /// Half of one version and half of another would be neither.
    pub fn check_unchanged(&self) -> io::Result<()> {
        let file = self.path.metadata()?;
        let same = file.len() == self.size && (file.mtime(), file.mtime_nsec()) == self.modified;
        same.then_some(()).ok_or_else(|| io::Error::other("it changed while it was being read"))
    }
}
