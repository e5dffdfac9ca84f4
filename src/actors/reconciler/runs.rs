//! What the rest of the server asks about runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;

use super::{Check, Served, chores};
use crate::actors::Mesh;
use crate::api::{Code, Job, Problem, Run, SetRuntimeId};
use crate::config::Config;
use crate::model::run::{ResultsPath, RunOptions, RuntimeId};
use crate::model::{Grant, JobId, NewJob, QueueName, Span};
use crate::runtimes::Runtime;
use crate::runtimes::run_dir::RunDir;
use crate::store::Result;
use crate::store::runs::{RunFacts, RunRow};
use crate::supervision::{Child, Mailbox};

const MAILBOX_CAPACITY: usize = 1_024;

/// The configured runtimes, by the queue that each serves.
pub struct Runs {
    served: BTreeMap<QueueName, Served>,
    /// The runtimes whose results roots overlap, both ways round.
    neighbours: Vec<(QueueName, QueueName)>,
}

/// A job's run, and where its files are once it has an id.
pub struct LocatedRun {
    pub run: Run,
    pub dir: Option<RunDir>,
}

impl Runs {
    /// Checks every runtime, and changes nothing.
    pub fn check(config: &Config) -> anyhow::Result<()> {
        let mut runtimes = config.runtimes.iter();
        runtimes.try_for_each(|(queue, settings)| Runtime::check(settings).with_context(|| format!("runtimes.{queue}")))
    }

    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let serve = |(queue, settings): (&QueueName, _)| {
            let runtime =
                Runtime::open(queue, settings, &config.data_dir).with_context(|| format!("runtimes.{queue}"))?;
            Ok((queue.clone(), Served { runtime: Arc::new(runtime), mailbox: Mailbox::new(MAILBOX_CAPACITY) }))
        };
        let served = config.runtimes.iter().map(serve).collect::<anyhow::Result<_>>()?;
        let pairs = config.runtimes.iter().flat_map(|one| config.runtimes.iter().map(move |other| (one, other)));
        let overlapping = pairs.filter(|((a, ours), (b, theirs))| a != b && ours.results.overlaps(&theirs.results));
        Ok(Self { served, neighbours: overlapping.map(|((a, _), (b, _))| (a.clone(), b.clone())).collect() })
    }

    pub fn children(&self, mesh: &Mesh) -> Vec<Child> {
        self.served.values().flat_map(|served| chores::children(mesh, served)).collect()
    }

    pub fn refuse_workers(&self, queue: &QueueName) -> Result<()> {
        let problem =
            || Problem::new(Code::WrongState, format_args!("a runtime serves the queue {queue}, and not workers"));
        if self.serves(queue) { Err(problem()) } else { Ok(()) }
    }

    /// A job can adopt, or take as input, anything under its runtime's root, and so what a neighbour keeps there.
    pub fn guard_neighbours(&self, grant: &Grant, job: &NewJob) -> Result<()> {
        let names_files = |run: RunOptions| run.results_prefix.is_some() || !run.inputs.is_empty();
        let exposed = self.neighbours.iter().find(|(ours, theirs)| grant.covers(ours) && !grant.covers(theirs));
        match exposed.filter(|_| job.run.as_ref().and_then(|run| RunOptions::parse(run).ok()).is_some_and(names_files))
        {
            None => Ok(()),
            Some((ours, theirs)) => Err(Problem::new(
                Code::Forbidden,
                format_args!("run: {ours} shares its results root with {theirs}, which the token does not reach"),
            )),
        }
    }

    /// A stored prefix stands, unless the waiting job was replaced by one that adopts another.
    fn prefix_to_store(&self, facts: &RunFacts) -> Option<(JobId, ResultsPath)> {
        let layout = self.served.get(&facts.queue).filter(|_| facts.run.is_none())?.runtime.config.layout;
        let prefix = match facts.options().ok().and_then(|options| options.results_prefix) {
            Some(adopted) => Some(adopted).filter(|adopted| Some(adopted) != facts.prefix.as_ref()),
            None => facts.prefix.is_none().then(|| layout.prefix(facts.job, facts.created_at)),
        };
        Some((facts.job, prefix?))
    }

    pub fn queues(&self) -> impl Iterator<Item = &QueueName> {
        self.served.keys()
    }

    pub fn serves(&self, queue: &QueueName) -> bool {
        self.served.contains_key(queue)
    }

    /// Refuses a `run` option that makes no sense, and says whether any of the jobs is a runtime's.
    pub fn check_options(&self, queue: &QueueName, jobs: &[NewJob]) -> Result<bool> {
        let mut any_served = false;
        for (place, job) in jobs.iter().enumerate() {
            let queue = job.queue.as_ref().unwrap_or(queue);
            let checked = match &job.run {
                Some(_) if !self.serves(queue) => Err(format!("run: the queue {queue} has no runtime")),
                Some(options) => RunOptions::parse(options).map(drop),
                None => Ok(()),
            };
            checked.map_err(|fault| {
                Problem::invalid(if jobs.len() > 1 { format!("[{place}]: {fault}") } else { fault })
            })?;
            any_served |= self.serves(queue);
        }
        Ok(any_served)
    }
}

impl Mesh {
    /// Reads a job, after bringing its run up to date and then waiting up to `wait` for it to finish.
    pub async fn read_job(&self, id: JobId, wait: Option<Span>) -> Result<Job> {
        let is_fresh = self.refresh_run(id).await?;
        if let Some(wait) = wait {
            self.wait_for(&[id], wait).await?;
        }
        let mut job = self.store().job(id).await?;
        let caveat = match self.runs().serves(&job.queue) {
            true if is_fresh => return Ok(job),
            true => "this is the last known state, as the runtime or its storage is slow to answer",
            false => "this node's config has no runtime for the queue, so it does not follow the run",
        };
        if let Some(run) = job.run.as_mut().filter(|run| run.phase.is_active()) {
            run.note = Some(run.note.take().map_or(caveat.into(), |note| format!("{note} ({caveat})")));
        }
        Ok(job)
    }

    /// The job's run, or with `other` another run under its prefix.
    pub async fn locate_run(&self, id: JobId, other: Option<RuntimeId>) -> Result<LocatedRun> {
        self.locate(self.read_job(id, None).await?, other)
    }

    /// As [`Self::locate_run`], for a job that has just been read.
    pub fn locate(&self, Job { id, queue, run, .. }: Job, other: Option<RuntimeId>) -> Result<LocatedRun> {
        let (served, run) = self.runs().served.get(&queue).zip(run).ok_or_else(|| no_run(id))?;
        let dir = other.as_ref().or(run.runtime_id.as_ref()).map(|id| served.runtime.dir(&run.results_prefix, id));
        Ok(LocatedRun { run, dir })
    }

    pub async fn set_runtime_id(&self, id: JobId, request: SetRuntimeId) -> Result<Run> {
        let run = self.run_facts(id).await?.and_then(|facts| facts.run).ok_or_else(|| no_run(id))?;
        let obstacle = match &run.runtime_id {
            Some(stored) if *stored == request.runtime_id => None,
            _ if !run.adopted => Some("it was launched here, under its own id".to_owned()),
            _ if !run.is_open() => Some("it has ended; retry the job first".to_owned()),
            _ if self.store().set_runtime_id(&run, request.replaces.as_ref(), &request.runtime_id).await? => None,
            Some(stored) => Some(format!("its id is {stored}; to change that, name it in `replaces`")),
            None => Some("it is not as this request expects; read the job again".to_owned()),
        };
        match obstacle {
            Some(obstacle) => Err(Problem::new(Code::WrongState, format_args!("cannot set the run's id: {obstacle}"))),
            None => Ok(self.locate_run(id, None).await?.run),
        }
    }

    /// Stores the prefix of each of these jobs that a runtime serves, and that has none.
    pub(in crate::actors) async fn store_prefixes(&self, jobs: &[JobId]) -> Result<()> {
        let facts = self.store().run_facts(jobs).await?;
        self.store()
            .store_prefixes(&Vec::from_iter(facts.iter().filter_map(|facts| self.runs().prefix_to_store(facts))))
            .await
    }

    /// A job that did not come through [`Self::enqueue`], such as one from SQL, gets its prefix here.
    pub(super) async fn run_facts(&self, job: JobId) -> Result<Option<RunFacts>> {
        let facts = self.store().run_facts(&[job]).await?.pop();
        let Some(prefix) = facts.as_ref().and_then(|facts| self.runs().prefix_to_store(facts)) else {
            return Ok(facts);
        };
        self.store().store_prefixes(&[prefix]).await?;
        Ok(self.store().run_facts(&[job]).await?.pop())
    }

    /// False if the look that the job needed did not end in time.
    async fn refresh_run(&self, id: JobId) -> Result<bool> {
        if self.runs().served.is_empty() {
            return Ok(true);
        }
        let can_change =
            |facts: &RunFacts| !facts.state.is_finished() || facts.run.as_ref().is_some_and(RunRow::is_open);
        let facts = self.run_facts(id).await?.filter(can_change);
        let Some(served) = facts.and_then(|facts| self.runs().served.get(&facts.queue)) else { return Ok(true) };
        let looked = served.mailbox.ask(|done| Check { job: id, for_reader: true, done });
        Ok(matches!(tokio::time::timeout(served.runtime.config.read_wait.0, looked).await, Ok(Ok(()))))
    }
}

fn no_run(id: JobId) -> Problem {
    Problem::not_found(format_args!("run for job {id}"))
}
