use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, AsyncContext, Context};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use super::mailbox::Delivery;
use super::{Mailbox, Supervisor, Vitals};
use crate::api::ActorState;
use crate::model::Restart;

/// An actix actor that lives behind a [`Mailbox`].
pub trait Supervised: Actor<Context = Context<Self>> {
    /// How long [`Self::shut_down`] may take before the actor is dropped.
    const SHUTDOWN: Duration = Duration::from_secs(10);

    /// False leaves messages in the mailbox, which is how pressure reaches their senders. See [`Mailbox::resume`].
    fn accepts_mail(&self) -> bool {
        true
    }

    /// Called after each run of messages: the place to act once on all of them.
    fn mail_read(&mut self, _ctx: &mut Context<Self>) {}

    /// The supervisor wants the actor gone. It may finish its work first, and must then stop its context.
    fn shut_down(&mut self, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Stopped,
    /// The actor is no longer needed, and leaves the tree whatever its restart policy.
    Retired,
    Failed(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("stopped"),
            Self::Retired => f.write_str("retired"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}

type Run = dyn Fn(CancellationToken) -> LocalBoxFuture<'static, Exit> + Send + Sync;

/// How to start an actor or a subtree, again and again.
#[derive(Clone)]
pub struct Child {
    pub(super) name: Arc<str>,
    /// Overrides the supervisor's policy.
    pub(super) restart: Option<Restart>,
    pub(super) vitals: Arc<Vitals>,
    pub(super) subtree: Option<Supervisor>,
    pub(super) run: Arc<Run>,
}

impl Child {
    /// `name` is unique in the whole tree. `factory` builds the actor anew at each start.
    pub fn actor<A: Supervised>(
        name: impl Into<Arc<str>>,
        mailbox: &Mailbox<A>,
        factory: impl Fn() -> A + Send + Sync + 'static,
    ) -> Self {
        let (vitals, mailbox, factory) = (mailbox.vitals().clone(), mailbox.clone(), Arc::new(factory));
        let run = Arc::new(move |stop| {
            let (mailbox, factory) = (mailbox.clone(), factory.clone());
            async move {
                let run = AssertUnwindSafe(async { run(factory(), &mailbox, stop).await }).catch_unwind();
                let exit = run.await.unwrap_or_else(panicked);
                mailbox.vitals().set_state(ActorState::Restarting);
                mailbox.clear();
                exit
            }
            .boxed_local()
        });
        Self { name: name.into(), restart: None, vitals, subtree: None, run }
    }

    pub fn with_restart(self, restart: Restart) -> Self {
        Self { restart: Some(restart), ..self }
    }
}

impl From<Supervisor> for Child {
    fn from(supervisor: Supervisor) -> Self {
        Self {
            name: supervisor.name.clone(),
            restart: Some(Restart::Permanent),
            vitals: supervisor.vitals.clone(),
            subtree: Some(supervisor.clone()),
            run: Arc::new(move |stop| supervisor.clone().run(stop).boxed_local()),
        }
    }
}

async fn run<A: Supervised>(actor: A, mailbox: &Mailbox<A>, stop: CancellationToken) -> Exit {
    let vitals = mailbox.vitals();
    vitals.asked_to_stop.store(false, SeqCst);
    let mut ctx = Context::new();
    ctx.spawn(Delivery::new(mailbox));
    let mut life = ctx.into_future(actor);

    let lived = poll_fn(|task| {
        let began = Instant::now();
        let polled = catch_unwind(AssertUnwindSafe(|| Pin::new(&mut life).poll(task)));
        vitals.add_busy(began.elapsed());
        match polled {
            Ok(polled) => polled.map(|()| vitals.chosen_exit.lock().take().unwrap_or(Exit::Stopped)),
            Err(panic) => Poll::Ready(panicked(panic)),
        }
    });
    let overdue = async {
        stop.cancelled().await;
        vitals.asked_to_stop.store(true, SeqCst);
        vitals.waker.wake();
        tokio::time::sleep(A::SHUTDOWN).await;
    };
    let exit = tokio::select! {
        biased;
        exit = lived => exit,
        () = overdue => Exit::Failed("did not stop in time".to_owned()),
    };
    // A context that still counts as alive polls its actor once more when dropped.
    life.ctx().terminate();
    exit
}

fn panicked(panic: Box<dyn Any + Send>) -> Exit {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    Exit::Failed(format!("panicked: {}", message.unwrap_or("with no message")))
}
