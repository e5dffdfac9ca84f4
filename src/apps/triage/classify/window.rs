//! What a classifier may see of a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// Classifying runs inside the server, so no file may make it read more than this.
const BUDGET: usize = 4 << 20;
/// The library refills its own buffer after every small seek. It gets a step at a time, from a block kept here.
const BLOCK: usize = 4096;
const STEP: usize = 128;

/// A reader that ends after the head until it is first asked to seek. Signatures then cost no further read,
/// and only the code that looks inside a container touches the file.
pub struct Window<'a> {
    pub head: &'a [u8],
    file: &'a File,
    size: u64,
    position: u64,
    budget: Option<usize>,
    /// The last block read, and where it begins.
    block: (u64, Vec<u8>),
}

impl<'a> Window<'a> {
    pub fn new(head: &'a [u8], file: &'a File, size: u64) -> Self {
        Self { head, file, size, position: 0, budget: None, block: (0, Vec::new()) }
    }

    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.budget = Some(self.budget.unwrap_or(0).checked_sub(bytes).ok_or(io::ErrorKind::QuotaExceeded)?);
        Ok(())
    }

    /// What is in memory from the current position on. It is empty only at the end of the file.
    fn buffered(&mut self) -> io::Result<&[u8]> {
        if self.position < self.head.len() as u64 {
            return Ok(&self.head[self.position as usize..]);
        }
        if !(self.block.0..self.block.0 + self.block.1.len() as u64).contains(&self.position) {
            self.spend(BLOCK)?;
            let mut bytes = vec![0; BLOCK];
            let read = self.file.read_at(&mut bytes, self.position)?;
            bytes.truncate(read);
            self.block = (self.position, bytes);
        }
        Ok(&self.block.1[(self.position - self.block.0) as usize..])
    }

    /// Up to `N` bytes from `offset`, padded with zeros.
    pub fn peek<const N: usize>(&self, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        match self.head.get(offset as usize..).and_then(|rest| rest.first_chunk()) {
            Some(in_head) => bytes = *in_head,
            // An unreadable part matches no signature, and the next stage reports the error.
            None => drop(self.file.read_at(&mut bytes, offset)),
        }
        bytes
    }
}

impl Read for Window<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match self.budget {
            None => self.head.get(self.position as usize..).unwrap_or_default().read(buffer)?,
            Some(_) if buffer.len() > 2 * BLOCK => {
                self.spend(buffer.len())?;
                self.file.read_at(buffer, self.position)?
            }
            Some(_) => {
                self.spend(STEP)?;
                self.buffered()?.take(STEP as u64).read(buffer)?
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
