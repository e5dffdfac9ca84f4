//! Moves a step's inputs from storage to its disk, and its output back.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::model::run::{ResultsPath, Step};
use crate::runtimes::run_dir::{OutputFile, RunDir};

const CONCURRENT_TRANSFERS: usize = 4;

pub async fn fetch_inputs(dir: &RunDir, inputs: &[ResultsPath], to: &Path) -> Result<()> {
    for input in inputs {
        let size = dir.results.download(input, &to.join(input.file_name())).await?;
        size.with_context(|| format!("the input {input} is not in the results storage"))?;
    }
    Ok(())
}

/// Checks every shard's output against its marker, and copies it under `to` if that is given.
pub async fn gather_shards(dir: &RunDir, shards: u32, to: Option<&Path>) -> Result<()> {
    let gather = async |shard| {
        let step = Step::Shard(shard);
        let marker = dir.shard_marker(shard).await?.with_context(|| format!("{step} is missing: it left no marker"))?;
        if let Some(to) = to {
            tokio::fs::create_dir_all(to.join(step.to_string())).await?;
        }
        for OutputFile { path, size } in marker.files {
            let found = match to {
                Some(to) => dir.results.download(&dir.path.join(&path), &to.join(path.as_str())).await?,
                None => dir.results.size(&dir.path.join(&path)).await?,
            };
            let found = found.with_context(|| format!("{path} is missing"))?;
            ensure!(found == size, "{path} is cut off or changed: it has {found} bytes, and the shard wrote {size}");
        }
        Ok(())
    };
    stream::iter(0..shards).map(gather).buffered(CONCURRENT_TRANSFERS).try_collect().await
}

/// A shard's files go in a directory of its own, and the finalizer's at the top of the run's.
pub async fn store_output(dir: &RunDir, step: Step, from: &Path) -> Result<Vec<OutputFile>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(from).follow_links(true) {
        let entry = entry.context("cannot read the output")?;
        if entry.file_type().is_file() {
            files.push((stored_name(step, entry.path().strip_prefix(from)?)?, entry.into_path()));
        }
    }
    let upload = async |(path, file): (ResultsPath, std::path::PathBuf)| {
        let size =
            dir.results.upload(&file, &dir.path.join(&path)).await.with_context(|| format!("cannot store {path}"))?;
        Ok(OutputFile { path, size })
    };
    stream::iter(files).map(upload).buffered(CONCURRENT_TRANSFERS).try_collect().await
}

fn stored_name(step: Step, file: &Path) -> Result<ResultsPath> {
    let name = file.to_str().with_context(|| format!("cannot store {file:?}: its name is not UTF-8"))?;
    if step == Step::Finalizer {
        let top = name.split('/').next().unwrap_or(name);
        ensure!(!RunDir::is_reserved(top), "cannot store {name}: the name `{top}` belongs to the run itself");
        Ok(name.parse()?)
    } else {
        Ok(format!("{step}/{name}").parse()?)
    }
}
