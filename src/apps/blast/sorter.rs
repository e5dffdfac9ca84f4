//! Sorts any number of byte strings in bounded memory, spilling sorted batches to unnamed temporary files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::path::PathBuf;

/// This many spills of one size are merged into one, which bounds the open files and their buffers.
const FAN_IN: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Sorter {
    spill_dir: PathBuf,
    memory: usize,
    bytes: Vec<u8>,
    records: Vec<Range<usize>>,
    /// `levels[n]` holds the spills that have been through `n` merges.
    levels: Vec<Vec<File>>,
}

impl Sorter {
    pub fn new(spill_dir: impl Into<PathBuf>, memory: usize) -> Self {
        Self { spill_dir: spill_dir.into(), memory, bytes: Vec::new(), records: Vec::new(), levels: Vec::new() }
    }

    /// Adds the record that `parts` make when joined.
    pub fn push(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.records.push(start..self.bytes.len());
        if self.bytes.len() + size_of_val(self.records.as_slice()) >= self.memory { self.spill() } else { Ok(()) }
    }

    /// Passes every record to `visit`, in byte order.
    pub fn finish(mut self, visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if self.levels.is_empty() {
            return self.sorted().try_for_each(visit);
        }
        self.spill()?;
        merge(self.levels.into_iter().flatten(), visit)
    }

    fn sorted(&mut self) -> impl Iterator<Item = &[u8]> {
        let bytes = &self.bytes;
        // The stable sort is the one that gains from stretches already in order, which BLAST's output is full of.
        self.records.sort_by_key(|record| &bytes[record.clone()]);
        self.records.iter().map(|record| &bytes[record.clone()])
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut spill = self.new_spill()?;
        self.sorted().try_for_each(|record| write_record(&mut spill, record))?;
        self.bytes.clear();
        self.records.clear();
        for level in 0.. {
            self.levels.resize_with(self.levels.len().max(level + 1), Vec::new);
            self.levels[level].push(spill.into_inner()?);
            if self.levels[level].len() < FAN_IN {
                break;
            }
            spill = self.new_spill()?;
            merge(self.levels[level].drain(..), |record| write_record(&mut spill, record))?;
        }
        Ok(())
    }

    fn new_spill(&self) -> io::Result<BufWriter<File>> {
        Ok(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(&self.spill_dir)?))
    }
}

fn merge(spills: impl Iterator<Item = File>, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut readers, mut heads) = (Vec::new(), BinaryHeap::new());
    for mut spill in spills {
        spill.rewind()?;
        let (mut reader, mut record) = (BufReader::with_capacity(BUFFER_BYTES, spill), Vec::new());
        if read_record(&mut reader, &mut record)? {
            heads.push(Reverse((record, readers.len())));
            readers.push(reader);
        }
    }
    while let Some(mut least) = heads.peek_mut() {
        let Reverse((record, source)) = &mut *least;
        visit(record)?;
        if !read_record(&mut readers[*source], record)? {
            PeekMut::pop(least);
        }
    }
    Ok(())
}

fn write_record(spill: &mut impl Write, record: &[u8]) -> io::Result<()> {
    spill.write_all(&u32::try_from(record.len()).map_err(io::Error::other)?.to_ne_bytes())?;
    spill.write_all(record)
}

/// False at the end of the spill.
fn read_record(spill: &mut BufReader<File>, record: &mut Vec<u8>) -> io::Result<bool> {
    if spill.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    spill.read_exact(&mut length)?;
    record.resize(u32::from_ne_bytes(length) as usize, 0);
    spill.read_exact(record).map(|()| true)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24,
            rng_seed: proptest::test_runner::RngSeed::Fixed(5),
            ..Default::default()
        })]

        /// The least memory spills every record by itself, and so goes through the merging of levels.
        #[test]
        fn it_sorts_like_a_vector(
            mut records in vec(vec(0u8..4, 0..6), 0..200),
            memory in prop_oneof![Just(1), Just(300), Just(1 << 20)],
        ) {
            let (mut sorter, mut sorted) = (Sorter::new(std::env::temp_dir(), memory), Vec::new());
            records.iter().for_each(|record| sorter.push(&[record]).unwrap());
            sorter.finish(|record| {
                sorted.push(record.to_vec());
                Ok(())
            }).unwrap();
            records.sort();
            prop_assert_eq!(sorted, records);
        }
    }
}
