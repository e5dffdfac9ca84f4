//! What a classifier may see of a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// Classifying runs inside the server, so no file may make it read more than this.
const BUDGET: usize = 4 << 20;

/// A reader that ends after the head until it is first asked to seek. Signatures then cost no further read,
/// and only the code that looks inside a container touches the file.
pub struct Window<'a> {
    pub head: &'a [u8],
    file: &'a File,
    size: u64,
    position: u64,
    budget: Option<usize>,
}

impl<'a> Window<'a> {
    pub fn new(head: &'a [u8], file: &'a File, size: u64) -> Self {
        Self { head, file, size, position: 0, budget: None }
    }

    /// Up to `N` bytes from `offset`, padded with zeros.
    pub fn peek<const N: usize>(&self, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        // An unreadable part matches no signature, and the next stage reports the error.
        let _ = self.file.read_at(&mut bytes, offset);
        bytes
    }
}

impl Read for Window<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.budget {
            None => self.head.get(self.position as usize..).unwrap_or_default().read(buffer)?,
            Some(budget) => {
                *budget = budget.checked_sub(buffer.len()).ok_or(io::ErrorKind::QuotaExceeded)?;
                self.file.read_at(buffer, self.position)?
            }
        };
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.budget.get_or_insert(BUDGET);
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
