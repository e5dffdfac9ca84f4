//! `workmesh discover`

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::json;
use walkdir::WalkDir;

use super::output::{Output, counted, note, printable};
use crate::apps::triage::discover::{Group, Sample, group};
use crate::spool::{MARKER, readable};

const EXAMPLES: usize = 3;

/// Group the files that triage did not recognise, and propose a rule for each group
///
/// It needs no server and changes nothing. What it prints is TOML, to be added to the config.
#[derive(clap::Args)]
pub struct Args {
    /// A pipeline's dir, its binary/, or any other folder
    dir: PathBuf,
    /// The fewest files that make a group
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    min_count: u32,
    /// Print one JSON value a group
    #[arg(long)]
    json: bool,
}

pub fn run(Args { dir, min_count, json }: Args) -> anyhow::Result<()> {
    ensure!(dir.is_dir(), "{} is not a directory", dir.display());
    let dir = if dir.join(MARKER).exists() || dir.join("binary").is_dir() { dir.join("binary") } else { dir };
    let (groups, alone) = group(read_samples(&dir), min_count as usize);
    let mut output = Output::new();
    for Group { rule, files } in &groups {
        let examples: Vec<_> = files.iter().take(EXAMPLES).map(readable).collect();
        if json {
            let (mime, offset, hex) = (&rule.mime, rule.offset, hex::encode(&rule.bytes));
            let rule = rule.to_string();
            output.json(&json!({"count": files.len(), "examples": examples, "mime": mime, "offset": offset, "hex": hex, "rule": rule}))?;
            continue;
        }
        output.line(format_args!(
            "# {} with \"{}\", such as",
            counted(files.len(), "file"),
            rule.bytes.escape_ascii()
        ))?;
        examples.iter().try_for_each(|example| output.line(format_args!("#   {}", printable(example))))?;
        output.line(format_args!("{rule}\n"))?;
    }
    output.flush()?;
    note(format_args!("{}, and {} like no other", counted(groups.len(), "group"), counted(alone.len(), "file")));
    Ok(())
}

fn read_samples(dir: &Path) -> Vec<Sample> {
    let read = |entry: walkdir::Result<walkdir::DirEntry>| -> anyhow::Result<_> {
        let entry = entry?;
        if !entry.file_type().is_file() || is_sidecar(entry.path()) {
            return Ok(None);
        }
        Ok(Some(Sample::read(entry.path()).map_err(|error| anyhow::anyhow!("{}: {error}", readable(entry.path())))?))
    };
    let skip = |error: &anyhow::Error| note(format_args!("skipped {}", printable(&error.to_string())));
    WalkDir::new(dir).into_iter().filter_map(|entry| read(entry).inspect_err(skip).ok()?).collect()
}

/// A file that is only named like a sidecar has a sidecar of its own.
fn is_sidecar(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json") && !path.with_added_extension("json").exists()
}
