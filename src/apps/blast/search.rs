//! One shard of a search: runs BLAST+ on this shard's parts of the database.

use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::Value;

use super::database::{Database, Molecule, blast_tool, fasta_lines, run_tool};
use super::example;
use super::hits::decompressed;

const ALIAS: &str = "shard";

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Program {
    Blastn,
    Blastp,
    Blastx,
    Tblastn,
    Tblastx,
}

/// What a job may choose. Nothing in it reaches BLAST's command line but numbers.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    /// FASTA, or one bare sequence.
    query: Option<String>,
    evalue: Option<f64>,
    /// One effective search space for every query and shard, in place of BLAST's own figure for each query.
    searchsp: Option<u64>,
}

impl Request {
    fn parse(payload: &str) -> Result<Self> {
        let request = match serde_json::from_str(payload).context("standard input is not a JSON payload")? {
            Value::Null => Self::default(),
            Value::String(query) => Self { query: Some(query), ..Self::default() },
            fields => serde_path_to_error::deserialize(fields).context("the payload is not a search")?,
        };
        ensure!(request.evalue.is_none_or(|evalue| evalue > 0.0), "the payload's evalue must be above 0");
        Ok(request)
    }
}

#[derive(Debug, clap::Args)]
pub struct SearchArgs {
    /// A directory made by `workmesh blast split`
    #[arg(long, required_unless_present = "example")]
    database: Option<PathBuf>,
    /// Search generated sequences, with generated queries unless the job has its own
    #[arg(long, conflicts_with = "database")]
    example: bool,
    /// [default: blastn or blastp, to suit the database]
    #[arg(long)]
    program: Option<Program>,
    /// The subjects to keep for each query; give `merge` the same
    #[arg(long, default_value_t = super::MAX_TARGET_SEQS)]
    max_target_seqs: std::num::NonZeroUsize,
    /// Which shard this is, from 0
    #[arg(long, env = "WORKMESH_SHARD")]
    shard: u32,
    #[arg(long, env = "WORKMESH_SHARDS")]
    shards: std::num::NonZeroU32,
    /// Holds files of queries, for a payload that has none
    #[arg(long, env = "WORKMESH_INPUT_DIR")]
    input: Option<PathBuf>,
    /// Where hits.out goes
    #[arg(long, env = "WORKMESH_OUTPUT_DIR")]
    output: PathBuf,
    /// More options for BLAST, such as -num_threads 4
    #[arg(last = true)]
    options: Vec<String>,
}

impl SearchArgs {
    pub fn run(self) -> Result<()> {
        let request = Request::parse(&io::read_to_string(io::stdin())?)?;
        fs::create_dir_all(&self.output)?;
        // The run's clean-up reaches this directory even if we are killed, which is not so of /tmp.
        let scratch = tempfile::tempdir_in(&self.output)?;
        let is_mine = |part| part % self.shards == self.shard;
        let (database, example_queries) = match &self.database {
            Some(dir) => (Database::open(dir)?, None),
            None => {
                let example::Example { queries, database } = example::generate();
                let parts = self.shards.get();
                (Database::split(database.as_bytes(), Molecule::Nucl, parts, scratch.path(), is_mine)?, Some(queries))
            }
        };
        let queries = scratch.path().join("queries.fa");
        self.write_queries(request.query, example_queries, &queries)?;

        let hits = std::path::absolute(self.output.join("hits.out"))?;
        let parts: Vec<_> = (0..database.parts).filter(|&part| is_mine(part)).collect();
        eprintln!("searching {} of {} parts of {} sequences", parts.len(), database.parts, database.sequences);
        if parts.is_empty() {
            return Ok(fs::write(hits, "")?);
        }
        database.write_alias(&parts, scratch.path(), ALIAS)?;

        let suited = if database.molecule == Molecule::Nucl { Program::Blastn } else { Program::Blastp };
        let mut blast = blast_tool(&format!("{:?}", self.program.unwrap_or(suited)).to_lowercase());
        // Format 7 ends with a closing line, so the merge can tell a whole file from one cut between rows.
        blast
            .env("BLASTDB", scratch.path())
            .args(["-db", ALIAS, "-outfmt", "7", "-query"])
            .arg(queries)
            .arg("-out")
            .arg(hits);
        blast.args(["-max_target_seqs", &self.max_target_seqs.to_string()]);
        blast.args(request.evalue.into_iter().flat_map(|evalue| ["-evalue".into(), format!("{evalue:e}")]));
        blast.args(request.searchsp.into_iter().flat_map(|space| ["-searchsp".into(), space.to_string()]));
        run_tool(blast.args(&self.options))
    }

    /// Joins the payload's queries and the input files, in the same order in every shard.
    fn write_queries(&self, from_payload: Option<String>, fallback: Option<String>, path: &Path) -> Result<()> {
        let listing = self.input.iter().map(fs::read_dir).collect::<io::Result<Vec<_>>>()?;
        let mut inputs =
            listing.into_iter().flatten().map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        inputs.sort();
        let text = from_payload.or(fallback.filter(|_| inputs.is_empty()));
        ensure!(
            text.is_some() || !inputs.is_empty(),
            "there is no query: give the payload a `query`, or the job `run.inputs`"
        );

        let mut fasta = io::BufWriter::new(File::create(path)?);
        if let Some(text) = text {
            append_queries("query", text.as_bytes(), &mut fasta)?;
        }
        for input in inputs {
            let name = input.file_name().unwrap_or_default().to_string_lossy();
            append_queries(&name, decompressed(&name, File::open(&input)?), &mut fasta)?;
        }
        Ok(fasta.flush()?)
    }
}

/// A sequence without a title takes `name`, or it would run on from the one before.
fn append_queries(name: &str, source: impl BufRead, fasta: &mut impl Write) -> Result<()> {
    let mut is_first = true;
    for line in fasta_lines(source) {
        let (_, line) = line.with_context(|| name.to_owned())?;
        if std::mem::take(&mut is_first) && !line.starts_with(b">") {
            writeln!(fasta, ">{name}")?;
        }
        fasta.write_all(&line)?;
        fasta.write_all(b"\n")?;
    }
    ensure!(!is_first, "{name} holds no sequence");
    Ok(())
}
