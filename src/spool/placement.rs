//! Where in a terminal directory a file may lie. The places follow from the job alone, so a replay finds its own.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::name::{folders, split_extension};
use super::{FileRecord, Layout};

/// A file's path and its sidecar's, both absolute.
#[derive(Debug)]
pub struct Place {
    pub file: PathBuf,
    pub sidecar: PathBuf,
}

impl Place {
    fn at(file: PathBuf) -> Self {
        Self { sidecar: file.with_added_extension("json"), file }
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().expect("a place is inside a terminal directory")
    }

    /// Neither name is in use, nor promised by a sidecar to a file that is about to arrive.
    pub fn is_free(&self) -> bool {
        let promise = self.sidecar.with_added_extension("json");
        [&self.file, &self.sidecar, &promise].iter().all(|path| path.symlink_metadata().is_err())
    }

    /// Whether the sidecar here was written for this job. Only its opening is read: it may be anyone's file.
    pub fn belongs_to(&self, job: i64, record: &FileRecord) -> bool {
        let Ok(mut sidecar) = File::open(&self.sidecar) else { return false };
        let opening = format!("{{\n  \"job_id\": {job},\n  \"spool_name\": \"{}", record.spool_name.token());
        let mut found = vec![0; opening.len()];
        sidecar.read_exact(&mut found).is_ok() && found == opening.as_bytes()
    }
}

/// Best first: its own name, then that with the job's id. The last needs no folder and is unique.
pub fn places(layout: &Layout, terminal: &str, job: i64, record: &FileRecord) -> [Place; 3] {
    let (top, name, origin) = (layout.dir.join(terminal), &record.spool_name, &record.origin);
    let folder = match &origin.folder {
        _ if !layout.keep_paths => top.clone(),
        Some(folder) => top.join(folders(folder)),
        None => top.join(folders(origin.original_name.rsplit_once(['/', '\\']).unwrap_or_default().0)),
    };
    let (stem, extension) = split_extension(name.plain());
    [folder.join(name.plain()), folder.join(format!("{stem}~{job}{extension}")), top.join(name.as_str())].map(Place::at)
}
