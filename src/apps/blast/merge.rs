//! Merges the shards' hits into what one search of the whole database would have given.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::MAX_TARGET_SEQS;
use super::hits::{Ending, Hit, is_hits_file, read_hits};
use super::search::Searched;
use super::sorter::Sorter;
use crate::model::run::Step;

pub const MERGED_FILE: &str = "merged_results.out.gz";
const REPORT_FILE: &str = "merge-report.json";
const SORT_MEMORY: usize = 48 << 20;
/// Past this level gzip takes much longer and gains little on tabular hits.
const GZIP_LEVEL: u32 = 2;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub shards: Vec<ShardReport>,
    pub max_target_seqs: usize,
    pub input_hits: u64,
    pub merged_hits: u64,
    pub queries: u64,
    /// Queries that matched more than `max_target_seqs` subjects.
    pub truncated_queries: u64,
}

#[derive(Debug, Serialize)]
pub struct ShardReport {
    pub name: String,
    pub files: Vec<String>,
    pub hits: u64,
}

/// Merges `input/shard_NN/*` into `output`, which gets no file unless every shard was read to its end.
pub fn merge(input: &Path, shards: u32, max_target_seqs: Option<NonZeroUsize>, output: &Path) -> Result<Report> {
    let max_target_seqs = subjects_to_keep(input, max_target_seqs)?.get();
    let names = (0..shards).map(|index| Step::Shard(index).to_string());
    let shards = names.map(|name| Ok(ShardReport { files: hits_files(input, &name)?, name, hits: 0 }));
    let mut report = Report { shards: shards.collect::<Result<_>>()?, max_target_seqs, ..Report::default() };
    let next = Step::Shard(report.shards.len() as u32).to_string();
    ensure!(
        !input.join(&next).exists(),
        "{next} would be left out: only {} shards were asked for",
        report.shards.len()
    );

    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    let mut sorter = Sorter::new(output, SORT_MEMORY);
    for shard in &mut report.shards {
        for name in &shard.files {
            let file = File::open(input.join(name)).with_context(|| format!("cannot open {name}"))?;
            let ending = read_hits(name, file, |hit| {
                shard.hits += 1;
                push_ranked(&mut sorter, &hit).context("cannot write a temporary file")
            })?;
            if let Ending::CutOff(sign) = ending {
                bail!("{name} is cut off: {sign}");
            }
        }
        report.input_hits += shard.hits;
    }

    publish(output, MERGED_FILE, |file| {
        let mut merged = BufWriter::with_capacity(128 << 10, GzEncoder::new(file, Compression::new(GZIP_LEVEL)));
        write_best(sorter, &mut report, &mut merged)?;
        merged.into_inner()?.finish().map(drop)
    })?;
    publish(output, REPORT_FILE, |file| writeln!(file, "{}", serde_json::to_string_pretty(&report)?))?;
    Ok(report)
}

/// Past what each shard kept, a subject of one could stand in the place of a better one that another dropped.
fn subjects_to_keep(input: &Path, asked: Option<NonZeroUsize>) -> Result<NonZeroUsize> {
    let searched = Searched::read(&input.join(Step::Shard(0).to_string()))?.map(|searched| searched.max_target_seqs);
    if let Some((asked, searched)) = asked.zip(searched) {
        ensure!(asked <= searched, "--max-target-seqs is {asked}, but the shards kept only {searched} subjects");
    }
    Ok(asked.or(searched).unwrap_or(MAX_TARGET_SEQS))
}

/// The shard's files of hits, relative to `input`. A search that finds nothing still leaves an empty one.
fn hits_files(input: &Path, shard: &str) -> Result<Vec<String>> {
    let dir = input.join(shard);
    ensure!(dir.is_dir(), "{shard} is missing from {}", input.display());
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(dir).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() && is_hits_file(&entry.file_name().to_string_lossy()) {
            files.push(entry.path().strip_prefix(input)?.to_string_lossy().into_owned());
        }
    }
    ensure!(!files.is_empty(), "{shard} is missing its file of hits");
    Ok(files)
}

/// Encodes a hit so that byte order is rank order: the bits of a float that is not negative sort as it does.
fn push_ranked(sorter: &mut Sorter, hit: &Hit) -> io::Result<()> {
    let (evalue, bit_score) = (hit.evalue.to_bits().to_be_bytes(), (!hit.bit_score.to_bits()).to_be_bytes());
    sorter.push(&[hit.query.as_bytes(), b"\0", &evalue, &bit_score, hit.after_query.as_bytes()])
}

/// The query, the subject and the row after the query, from a record of `push_ranked`.
fn split_ranked(record: &[u8]) -> (&[u8], &[u8], &[u8]) {
    fn before(bytes: &[u8], end: u8) -> &[u8] {
        bytes.split(|&byte| byte == end).next().unwrap_or(bytes)
    }
    let query = before(record, 0);
    let after_query = &record[query.len() + 1 + 2 * size_of::<f64>()..];
    (query, before(after_query, b'\t'), after_query)
}

/// Writes every row of each query's best subjects. As in BLAST, the limit counts subjects and not rows.
fn write_best(sorter: Sorter, report: &mut Report, merged: &mut impl Write) -> io::Result<()> {
    let (mut current, mut kept, mut truncated) = (Vec::new(), HashSet::<Vec<u8>>::new(), false);
    sorter.finish(|record| {
        let (query, subject, after_query) = split_ranked(record);
        if query != current {
            (current, kept, truncated) = (query.to_vec(), HashSet::new(), false);
            report.queries += 1;
        }
        if !kept.contains(subject) {
            if kept.len() == report.max_target_seqs {
                report.truncated_queries += u64::from(!truncated);
                truncated = true;
                return Ok(());
            }
            kept.insert(subject.to_vec());
        }
        report.merged_hits += 1;
        [query, b"\t", after_query, b"\n"].iter().try_for_each(|part| merged.write_all(part))
    })
}

/// Gives the file its name only once it is whole.
fn publish(dir: &Path, name: &str, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let write_then_rename = || {
        let mut file: NamedTempFile = tempfile::Builder::new().make_in(dir, |path| File::create_new(path))?;
        write(file.as_file_mut())?;
        file.persist(dir.join(name)).map(drop).map_err(io::Error::from)
    };
    write_then_rename().with_context(|| format!("cannot write {name}"))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::super::hits::tests::{gzip, row};
    use super::*;

    fn merged(files: &[(&str, Vec<u8>)], shards: u32, top: usize) -> Result<(String, Report), String> {
        let (input, output) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            let path = input.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        let report = merge(input.path(), shards, NonZeroUsize::new(top), output.path()).map_err(|error| {
            assert_eq!(fs::read_dir(output.path()).unwrap().count(), 0, "a failed merge leaves nothing");
            format!("{error:#}")
        })?;
        let mut text = String::new();
        let file = File::open(output.path().join(MERGED_FILE)).unwrap();
        flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
        Ok((text, report))
    }

    #[test]
    fn hits_are_ranked_by_evalue_then_bit_score_and_the_limit_counts_subjects() {
        let best = row("q1", "b", 99.0, "0.0", 900.0);
        let second = row("q1", "a", 98.0, "0.0", 800.0);
        let third_subject = row("q1", "c", 97.0, "1e-100", 400.0);
        let weak_row_of_best = row("q1", "b", 80.0, "2e-9", 60.5);
        let weaker_row_of_second = row("q1", "a", 80.0, "0.001", 70.0);
        let other_query = row("q10", "c", 90.0, "5.5", 20.0);
        let files = [
            ("shard_00/hits.out", [&*other_query, &weaker_row_of_second, &second].concat().into_bytes()),
            ("shard_01/hits.out.gz", gzip(&[&*third_subject, &weak_row_of_best, &best].concat())),
            ("shard_01/blast.log", b"not hits".to_vec()),
            ("shard_02/hits.out", Vec::new()),
        ];
        let (text, report) = merged(&files, 3, 2).unwrap();
        assert_eq!(text, [best, second, weak_row_of_best, weaker_row_of_second, other_query].concat());
        assert_eq!((report.input_hits, report.merged_hits, report.queries, report.truncated_queries), (6, 5, 2, 1));
    }

    #[test]
    fn a_missing_cut_off_or_forgotten_shard_fails_by_name() {
        let whole = row("q", "s", 99.0, "0.0", 900.0);
        let fails = |name, bytes: &[u8], shards| {
            merged(&[("shard_00/hits.out", whole.clone().into()), (name, bytes.into())], shards, 5).unwrap_err()
        };
        assert!(fails("shard_00/search.json", br#"{"max_target_seqs": 4}"#, 1).ends_with("kept only 4 subjects"));
        assert!(fails("shard_02/hits.out", b"", 3).starts_with("shard_01 is missing"));
        assert!(fails("shard_01/blast.log", b"", 2).starts_with("shard_01 is missing its file"));
        assert!(
            fails("shard_01/hits.out", &whole.as_bytes()[..whole.len() - 2], 2).starts_with("shard_01/hits.out is cut")
        );
        assert!(fails("shard_01/hits.gz", &gzip(&whole)[..30], 2).starts_with("shard_01/hits.gz: line"));
        assert!(fails("shard_01/hits.out", b"", 1).starts_with("shard_01 would be left out"));
    }
}
