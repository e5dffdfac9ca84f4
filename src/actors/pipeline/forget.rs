//! Forgets the files that nobody has offered for the pipeline's `remember_for`, which bounds the record of them.

use std::sync::Arc;
use std::time::Duration;

use super::files::Files;
use crate::store::Store;
use crate::supervision::{Child, Periodic, Upkeep};

struct Forget(Arc<Files>, Store);

pub fn child(parent: &str, files: &Arc<Files>, store: &Store) -> Child {
    let (files, store) = (files.clone(), store.clone());
    let every = (files.plan.remember_for.0 / 10).clamp(Duration::from_secs(1), Duration::from_secs(600));
    Periodic::child(&format!("{parent}/forget"), every, move || Forget(files.clone(), store.clone()))
}

impl Upkeep for Forget {
    const BATCH: u64 = 2_000;

    async fn run_once(&mut self) -> anyhow::Result<u64> {
        let Self(files, store) = self;
        // Only the node that runs the pipeline has a say in how long it remembers.
        files.opened().await;
        Ok(store.forget_files(&files.pipeline, files.plan.remember_for, Self::BATCH).await?)
    }
}
