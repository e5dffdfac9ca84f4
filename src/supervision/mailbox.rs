use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{self, Poll, Waker};
use std::time::Instant;

use actix::{ActorContext, ActorFuture, ActorState as ContextState, Context, Handler, Message};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::bell::Bell;
use super::vitals::nanos;
use super::{Exit, Supervised, Vitals};
use crate::api::{ActorState, Code, Problem};

/// Where the answer to a message goes. It travels in the message, so an actor can keep it for as long as it likes.
pub type Reply<T> = oneshot::Sender<T>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MailboxError {
    #[error("the server has more requests than it can take: try again shortly")]
    Full,
    #[error("the actor for this request is restarting or has stopped: try again shortly")]
    Down,
}

impl From<MailboxError> for Problem {
    fn from(error: MailboxError) -> Self {
        match error {
            MailboxError::Full => Self::new(Code::Overloaded, error),
            MailboxError::Down => Self::new(Code::Restarting, error),
        }
    }
}

type Deliver<A> = Box<dyn FnOnce(&mut A, &mut Context<A>) + Send>;

struct Letter<A: Supervised> {
    posted: Instant,
    deliver: Deliver<A>,
}

/// An actor's stable address, with a real bound.
pub struct Mailbox<A: Supervised>(Arc<Shared<A>>);

struct Shared<A: Supervised> {
    sender: mpsc::Sender<Letter<A>>,
    receiver: Mutex<mpsc::Receiver<Letter<A>>>,
    vitals: Arc<Vitals>,
}

impl<A: Supervised> Clone for Mailbox<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: Supervised> Mailbox<A> {
    pub fn new(capacity: usize) -> Self {
        let (sender, receiver) = mpsc::channel(capacity);
        Self(Arc::new(Shared { sender, receiver: Mutex::new(receiver), vitals: Arc::new(Vitals::new(capacity)) }))
    }

    pub fn vitals(&self) -> &Arc<Vitals> {
        &self.0.vitals
    }

    /// Posts a message, or refuses at once.
    pub fn tell<M>(&self, message: M) -> Result<(), MailboxError>
    where
        A: Handler<M>,
        M: Message<Result = ()> + Send + 'static,
    {
        let room = match self.vitals().state() {
            ActorState::Starting | ActorState::Running => self.0.sender.try_reserve().or(Err(MailboxError::Full)),
            ActorState::Restarting | ActorState::Stopped => Err(MailboxError::Down),
        };
        if room.is_err() {
            self.vitals().refused.fetch_add(1, Relaxed);
        }
        room.map(|room| self.post(room, message))
    }

    /// Posts a message, waiting for room. It also waits out a restart.
    pub async fn send<M>(&self, message: M)
    where
        A: Handler<M>,
        M: Message<Result = ()> + Send + 'static,
    {
        let room = self.0.sender.reserve().await.expect("the mailbox owns its receiver");
        self.post(room, message);
    }

    /// Posts a message now, as [`Self::tell`] does, and returns the wait for its answer.
    pub fn ask<M, T, F>(&self, message: F) -> impl Future<Output = Result<T, MailboxError>> + use<A, M, T, F>
    where
        A: Handler<M>,
        M: Message<Result = ()> + Send + 'static,
        F: FnOnce(Reply<T>) -> M,
    {
        let (reply, answer) = oneshot::channel();
        let posted = self.tell(message(reply));
        async move {
            posted?;
            answer.await.or(Err(MailboxError::Down))
        }
    }

    /// For an actor whose [`Supervised::accepts_mail`] has just become true again.
    pub fn resume(&self) {
        self.vitals().waker.wake();
    }

    /// For the actor itself: stops it, and gives its supervisor the reason.
    pub fn exit(&self, exit: Exit, ctx: &mut Context<A>) {
        *self.vitals().chosen_exit.lock() = Some(exit);
        ctx.stop();
    }

    fn post<M>(&self, room: mpsc::Permit<'_, Letter<A>>, message: M)
    where
        A: Handler<M>,
        M: Message<Result = ()> + Send + 'static,
    {
        self.vitals().depth.fetch_add(1, SeqCst);
        let deliver = Box::new(move |actor: &mut A, ctx: &mut Context<A>| {
            let response = actor.handle(message, ctx);
            actix::dev::MessageResponse::handle(response, ctx, None);
        });
        room.send(Letter { posted: Instant::now(), deliver });
    }

    /// Drops what is queued, which tells each caller at once that no answer is coming.
    pub(super) fn clear(&self) {
        let letters: Vec<_> = {
            let mut receiver = self.0.receiver.lock();
            std::iter::from_fn(|| receiver.try_recv().ok()).collect()
        };
        self.vitals().depth.fetch_sub(letters.len(), SeqCst);
    }

    fn poll_letter(&self, task: &mut task::Context<'_>) -> Option<Letter<A>> {
        let Poll::Ready(Some(letter)) = self.0.receiver.lock().poll_recv(task) else { return None };
        let vitals = self.vitals();
        vitals.depth.fetch_sub(1, SeqCst);
        vitals.handled.fetch_add(1, Relaxed);
        vitals.wait_ns.fetch_add(nanos(letter.posted.elapsed()), Relaxed);
        Some(letter)
    }
}

/// Runs in the actor's context, and hands it what arrives in its mailbox.
pub(super) struct Delivery<A: Supervised> {
    mailbox: Mailbox<A>,
    bell: Waker,
}

impl<A: Supervised> Delivery<A> {
    pub fn new(mailbox: &Mailbox<A>) -> Self {
        Self { mailbox: mailbox.clone(), bell: Bell::waker(mailbox.vitals()) }
    }
}

impl<A: Supervised> ActorFuture<A> for Delivery<A> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, actor: &mut A, ctx: &mut Context<A>, task: &mut task::Context<'_>) -> Poll<()> {
        let Self { mailbox, bell } = &*self;
        let vitals = mailbox.vitals();
        vitals.waker.register(task.waker());
        vitals.answer_probes();
        let mut delivered = false;
        while ctx.state() == ContextState::Running
            && actor.accepts_mail()
            && let Some(letter) = mailbox.poll_letter(&mut task::Context::from_waker(bell))
        {
            (letter.deliver)(actor, ctx);
            delivered = true;
        }
        if delivered {
            actor.mail_read(ctx);
        }
        if vitals.asked_to_stop.swap(false, SeqCst) {
            actor.shut_down(ctx);
        }
        Poll::Pending
    }
}
