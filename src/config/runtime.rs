//! `[runtimes.NAME]`: how the jobs of the queue `NAME` are run outside the server.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::storage::{ResultsRoot, StorageConfig};
use super::{Config, files};
use crate::model::run::{Layout, MAX_SHARDS, check_shards};
use crate::model::{QueueSettings, Span};

const DEFAULT_CONCURRENCY: i32 = 4;
/// Shards also wait for storage, so even a small machine runs a few at once.
const LEAST_DEFAULT_PARALLELISM: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeKind {
    Local,
    Kubernetes,
    /// Launched by something else, and only followed.
    External,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuntimeConfig {
    pub kind: RuntimeKind,
    pub results: ResultsRoot,
    #[serde(default)]
    pub storage: StorageConfig,
    #[serde(default)]
    pub layout: Layout,
    #[serde(default = "one")]
    pub shards: u32,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub finalize: Vec<String>,
    shard_retries: Option<u16>,
    parallelism: Option<NonZeroU32>,
    #[serde(default = "seconds::<10>")]
    pub sweep: Span,
    #[serde(default = "seconds::<600>")]
    pub grace: Span,
    /// How long a read of a job waits for a fresh look at its run.
    #[serde(default = "seconds::<1>")]
    pub read_wait: Span,
    concurrency: Option<i32>,
    max_attempts: Option<i32>,
    timeout: Option<Span>,
    pub kubernetes: Option<KubernetesConfig>,
    /// The directory of the config file, where a local runtime's commands run.
    #[serde(skip)]
    pub working_dir: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubernetesConfig {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Signs in as the service account of the pod that the server runs in.
    #[serde(default)]
    pub in_cluster: bool,
    pub namespace: String,
    /// Where the image has this program.
    #[serde(default = "on_the_path")]
    pub workmesh: String,
    /// A `PodTemplateSpec`.
    pub pod: serde_json::Value,
}

impl Config {
    /// Resolves the runtimes' paths, and gives their queues their settings.
    pub(super) fn settle_runtimes(&mut self) -> Result<()> {
        let base = self.resolve("");
        for (name, runtime) in &mut self.runtimes {
            ensure!(!self.pipelines.contains_key(name), "runtimes.{name}: a pipeline serves that queue already");
            runtime.resolve_paths(&base);
            let queue = self.queues.entry(name.clone()).or_default();
            runtime.check().and_then(|()| runtime.set_limits(queue)).with_context(|| format!("runtimes.{name}"))?;
            let concurrency = (runtime.kind != RuntimeKind::External).then_some(DEFAULT_CONCURRENCY);
            self.suggested
                .insert(name.clone(), QueueSettings { max_attempts: Some(1), concurrency, ..Default::default() });
        }
        Ok(())
    }
}

impl RuntimeConfig {
    fn set_limits(&self, queue: &mut QueueSettings) -> Result<()> {
        fn set<T: Copy>(name: &str, ours: Option<T>, queues: &mut Option<T>) -> Result<()> {
            ensure!(ours.is_none() || queues.is_none(), "{name} is set under [queues] as well");
            *queues = ours.or(*queues);
            Ok(())
        }
        ensure!(queue.buffer.is_none(), "a runtime's queue has no buffer");
        set("concurrency", self.concurrency, &mut queue.concurrency)?;
        set("max_attempts", self.max_attempts, &mut queue.max_attempts)?;
        set("timeout", self.timeout, &mut queue.timeout)?;
        queue.check().map_err(anyhow::Error::msg)
    }

    fn check(&self) -> Result<()> {
        check_shards(self.shards)?;
        self.storage.check(&self.results)?;
        ensure!(self.sweep > Span::ZERO, "sweep must be longer than 0");
        if self.kind == RuntimeKind::External {
            ensure!(self.command.is_empty() && self.finalize.is_empty(), "an external runtime runs no command");
        } else {
            ensure!(!self.command.is_empty(), "command is missing");
        }
        ensure!(
            self.kubernetes.is_some() == (self.kind == RuntimeKind::Kubernetes),
            "kind = \"kubernetes\" and a `kubernetes` table go together"
        );
        let Some(kubernetes) = &self.kubernetes else { return Ok(()) };
        ensure!(
            kubernetes.kubeconfig.is_some() != kubernetes.in_cluster,
            "set exactly one of kubernetes.kubeconfig and kubernetes.in_cluster = true"
        );
        ensure!(
            !self.storage.holds_secret(),
            "a secret written out in `storage` would be copied into every Job: \
             write {{ env = \"NAME\" }}, and give the server and the pod template that variable"
        );
        Ok(())
    }

    fn resolve_paths(&mut self, base: &Path) {
        self.working_dir = base.to_owned();
        self.storage.resolve_paths(base);
        if let ResultsRoot::Directory(path) = &mut self.results {
            *path = files::resolve(base, path);
        }
        if let Some(KubernetesConfig { kubeconfig: Some(path), .. }) = &mut self.kubernetes {
            *path = files::resolve(base, path);
        }
    }

    /// Pods are evicted through no fault of their own, so by default only they are tried again.
    pub fn shard_retries(&self) -> u32 {
        self.shard_retries.map_or(if self.kind == RuntimeKind::Kubernetes { 2 } else { 0 }, u32::from)
    }

    /// The most shards of one run at once. A cluster holds back what it has no room for, and a machine does not.
    pub fn parallelism(&self) -> u32 {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        match (self.parallelism, self.kind) {
            (Some(limit), _) => limit.get(),
            (None, RuntimeKind::Local) => cores().max(LEAST_DEFAULT_PARALLELISM),
            (None, _) => MAX_SHARDS,
        }
    }
}

fn one() -> u32 {
    1
}

fn seconds<const N: u64>() -> Span {
    Span::secs(N)
}

fn on_the_path() -> String {
    "workmesh".into()
}
