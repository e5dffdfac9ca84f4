//! Runs as Kubernetes Jobs: an indexed one for the shards, and then one for the finalizer.

mod manifest;

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use self::manifest::{JOB_LABEL, JobTemplate, RUN_LABEL, STAGE_LABEL, stage_name};
use super::launch::{Recipe, Stage, Target};
use crate::config::runtime::KubernetesConfig;
use crate::model::JobId;
use crate::model::run::Step;
use crate::model::verdict::Observed;

/// A watch is renewed this often, whether or not the server ends it: one can fall silent without closing.
const WATCH_SECONDS: u32 = 120;
const WATCH_PAUSE: Duration = Duration::from_secs(1);

pub struct Kubernetes {
    /// `None` stands for the service account of the pod that we run in.
    kubeconfig: Option<Kubeconfig>,
    context: Option<String>,
    namespace: String,
    template: JobTemplate,
    client: OnceCell<Client>,
}

impl Kubernetes {
    /// Makes no request.
    pub fn new(config: &KubernetesConfig, recipe: Recipe, retries: u32) -> Result<Self> {
        Ok(Self {
            template: JobTemplate::new(config, recipe, retries)?,
            kubeconfig: config
                .kubeconfig
                .as_ref()
                .map(Kubeconfig::read_from)
                .transpose()
                .context("kubernetes.kubeconfig")?,
            context: config.context.clone(),
            namespace: config.namespace.clone(),
            client: OnceCell::new(),
        })
    }

    pub async fn launch(&self, run: &Target, stage: Stage) -> Result<()> {
        match self.api::<Job>().await?.create(&PostParams::default(), &self.template.job(run, stage)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop).map_err(concise),
        }
    }

    pub async fn observe(&self, run: &Target) -> Result<Observed> {
        let mut jobs = self.list::<Job>(run).await?;
        jobs.retain(|job| job.metadata.deletion_timestamp.is_none());
        let of =
            |stage| jobs.iter().find(|job| job.labels().get(STAGE_LABEL).is_some_and(|name| name == stage_name(stage)));
        let (job, stage) = match (of(Stage::Finalizer), of(Stage::Shards)) {
            (Some(job), _) => (job, Stage::Finalizer),
            (None, Some(job)) => (job, Stage::Shards),
            // A Job can be deleted from over its pods.
            (None, None) if self.list::<Pod>(run).await?.iter().any(|pod| !has_ended(pod)) => {
                return Ok(Observed::Active(None));
            }
            (None, None) => return Ok(Observed::NeverLaunched),
        };
        // The conditions decide. The count of failed pods includes those whose retry succeeded.
        Ok(if condition(job, "Complete").is_some() {
            if stage == Stage::Shards { Observed::ShardsDone } else { Observed::Finished }
        } else if let Some(failed) = condition(job, "Failed") {
            Observed::Failed(self.explain_failure(run, job, stage, failed).await?)
        } else {
            Observed::Active(self.hold_up(run, job).await?)
        })
    }

    /// Deletes the run's Jobs and pods. Returns true once none is left.
    pub async fn remove(&self, run: &Target) -> Result<bool> {
        let how = DeleteParams::background();
        self.api::<Job>().await?.delete_collection(&how, &selecting(run)).await.map_err(concise)?;
        let pods = self.api::<Pod>().await?.delete_collection(&how, &selecting(run)).await.map_err(concise)?;
        Ok(pods.left().is_none_or(|pods| pods.items.is_empty()))
    }

    /// The jobs whose runs have changed, without end.
    pub fn changes(&self) -> impl Stream<Item = JobId> {
        let jobs =
            self.watch(JOB_LABEL.into(), |job: &Job| condition(job, "Complete").or(condition(job, "Failed")).is_some());
        // The Job controller takes a second to notice a pod's end, and by then the marker is there.
        let finalizers = self.watch(format!("{STAGE_LABEL}={}", stage_name(Stage::Finalizer)), has_ended);
        stream::select(jobs, finalizers)
    }

    /// Events are only hints to look, and each watch begins with the present state. So none needs resuming, and
    /// one that has expired or failed is simply replaced.
    fn watch<K: Namespaced>(&self, selector: String, has_ended: fn(&K) -> bool) -> impl Stream<Item = JobId> {
        let params = WatchParams::default().labels(&selector).timeout(WATCH_SECONDS).disable_bookmarks();
        let watches = stream::repeat(params).enumerate().then(move |(renewals, params)| async move {
            tokio::time::sleep(if renewals == 0 { Duration::ZERO } else { WATCH_PAUSE }).await;
            let events = async move { self.api::<K>().await?.watch(&params, "0").await.map_err(concise) };
            let events = events.inspect_err(|error| tracing::warn!("cannot watch, so runs end at a sweep: {error:#}"));
            let events = stream::once(events).flat_map(stream::iter).flatten();
            let events =
                events.take_while(|event| std::future::ready(!matches!(event, Err(_) | Ok(WatchEvent::Error(_)))));
            events.take_until(tokio::time::sleep(Duration::from_secs(WATCH_SECONDS.into())))
        });
        watches.flatten().filter_map(move |event| {
            let changed = match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => Some(object).filter(has_ended),
                Ok(WatchEvent::Deleted(object)) => Some(object),
                _ => None,
            };
            std::future::ready(changed.and_then(|object| object.labels().get(JOB_LABEL)?.parse().ok()))
        })
    }

    /// The step's own account if it lived to give one, and otherwise the cluster's.
    async fn explain_failure(&self, run: &Target, job: &Job, stage: Stage, failed: &JobCondition) -> Result<String> {
        let indexes = job.status.as_ref().and_then(|status| status.failed_indexes.as_deref()).unwrap_or_default();
        let Ok(index) = indexes.split([',', '-']).next().unwrap_or_default().parse::<u32>() else {
            return Ok(format!("the Job {} failed: {}", job.name_any(), describe(&failed.reason, &failed.message)));
        };
        let step = if stage == Stage::Shards { Step::Shard(index) } else { Step::Finalizer };
        if let Some(error) = run.dir.status(step).await.ok().and_then(|status| status.error) {
            return Ok(format!("{step} failed: {error}"));
        }
        let pods = self.list::<Pod>(run).await?;
        let is_its = |pod: &&Pod| pod.name_any().starts_with(&format!("{}-{index}-", job.name_any()));
        let cause = pods.iter().filter(is_its).max_by_key(|pod| pod.creation_timestamp()).and_then(cause_of_death);
        Ok(format!("{step} failed: {}", cause.unwrap_or_else(|| describe(&failed.reason, &failed.message))))
    }

    /// Why an active Job is not getting anywhere, such as an image that cannot be pulled.
    async fn hold_up(&self, run: &Target, job: &Job) -> Result<Option<String>> {
        let status = job.status.clone().unwrap_or_default();
        Ok(if condition(job, "Suspended").is_some() {
            Some(format!("the Job {} is suspended", job.name_any()))
        } else if [status.active, status.succeeded, status.failed].iter().all(|pods| pods.unwrap_or(0) == 0) {
            Some(format!("the Job {} has no pods yet", job.name_any()))
        } else if status.ready.unwrap_or(0) < status.active.unwrap_or(0) {
            let pods = self.list::<Pod>(run).await?;
            pods.iter().find_map(|pod| Some(format!("the pod {} is waiting: {}", pod.name_any(), cause_of_wait(pod)?)))
        } else {
            None
        })
    }

    async fn list<K: Namespaced>(&self, run: &Target) -> Result<Vec<K>> {
        Ok(self.api::<K>().await?.list(&selecting(run)).await.map_err(concise)?.items)
    }

    /// Never `Config::infer`, which would take whatever cluster the environment points at.
    async fn api<K: Namespaced>(&self) -> Result<Api<K>> {
        let connect = || async {
            let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
            let mut config = match &self.kubeconfig {
                Some(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await?,
                None => Config::incluster()?,
            };
            // It may come from HTTPS_PROXY, and this build would refuse to connect at all.
            config.proxy_url = None;
            crate::tls::provider();
            anyhow::Ok(Client::try_from(config)?)
        };
        Ok(Api::namespaced(self.client.get_or_try_init(connect).await?.clone(), &self.namespace))
    }
}

trait Namespaced:
    Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + 'static
{
}
impl Namespaced for Job {}
impl Namespaced for Pod {}

fn selecting(run: &Target) -> ListParams {
    ListParams::default().labels(&format!("{RUN_LABEL}={}", run.id))
}

fn condition<'a>(job: &'a Job, name: &str) -> Option<&'a JobCondition> {
    job.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == name && condition.status == "True")
}

fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn cause_of_death(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut deaths = containers.filter_map(|container| container.state.as_ref()?.terminated.as_ref());
    match status.reason {
        Some(_) => Some(describe(&status.reason, &status.message)),
        None => deaths.find(|death| death.exit_code != 0).map(|death| describe(&death.reason, &death.message)),
    }
}

fn cause_of_wait(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waits = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let unscheduled =
        status.conditions.iter().flatten().filter(|it| it.type_ == "PodScheduled" && it.status == "False");
    let mut causes = waits
        .map(|it| describe(&it.reason, &it.message))
        .chain(unscheduled.map(|it| describe(&it.reason, &it.message)));
    causes.next()
}

fn describe(reason: &Option<String>, message: &Option<String>) -> String {
    reason.iter().chain(message).map(|text| text.trim()).collect::<Vec<_>>().join(": ")
}

/// The API server's own words, without the dump of its whole reply.
fn concise(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("Kubernetes answered {}: {}", status.code, status.message),
        other => anyhow!("Kubernetes is unreachable: {}", anyhow::Error::from(other).root_cause()),
    }
}
