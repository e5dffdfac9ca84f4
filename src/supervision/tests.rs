use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::api::ActorState;
use crate::model::{Policy, Restart, Strategy};

struct Subject {
    name: &'static str,
    log: mpsc::UnboundedSender<String>,
    deaf: bool,
}

enum Do {
    Answer(Reply<()>),
    Panic,
    Stop,
    Hang,
    GoDeaf,
}

impl Message for Do {
    type Result = ();
}

impl Actor for Subject {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.log.send(format!("+{}", self.name)).ok();
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        self.log.send(format!("-{}", self.name)).ok();
    }
}

impl Supervised for Subject {
    fn accepts_mail(&self) -> bool {
        !self.deaf
    }
}

impl Handler<Do> for Subject {
    type Result = ();

    fn handle(&mut self, order: Do, ctx: &mut Context<Self>) {
        match order {
            Do::Answer(reply) => reply.send(()).unwrap(),
            Do::Panic => panic!("as ordered"),
            Do::Stop => ctx.stop(),
            Do::Hang => ctx.wait(std::future::pending().into_actor(self)),
            Do::GoDeaf => self.deaf = true,
        }
    }
}

/// A root over one supervisor over the actors a, b and c. The clock is virtual: it jumps whenever all tasks wait.
struct Tree {
    root: Supervisor,
    b: Mailbox<Subject>,
    log: mpsc::UnboundedReceiver<String>,
    stop: CancellationToken,
    exit: JoinHandle<Exit>,
}

impl Tree {
    async fn start(policy: Policy) -> Self {
        let (sender, log) = mpsc::unbounded_channel();
        let b = Mailbox::new(2);
        let children = [("a", Mailbox::new(2)), ("b", b.clone()), ("c", Mailbox::new(2))].map(|(name, mailbox)| {
            let log = sender.clone();
            Child::actor(name, &mailbox, move || Subject { name, log: log.clone(), deaf: false })
        });
        let root = Supervisor::new("root", Policy { max_restarts: 1, ..Policy::default() })
            .with([Supervisor::new("group", policy).with(children)]);
        let stop = CancellationToken::new();
        let mut tree = Self { exit: spawn_local(root.clone().run(stop.clone())), root, b, log, stop };
        assert_eq!(tree.events().await, "+a +b +c");
        tree
    }

    async fn events(&mut self) -> String {
        sleep(Duration::from_secs(1)).await;
        std::iter::from_fn(|| self.log.try_recv().ok()).collect::<Vec<_>>().join(" ")
    }

    async fn after(&mut self, order: Do) -> String {
        self.b.tell(order).unwrap();
        self.events().await
    }
}

fn simulate(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, test);
}

#[test]
fn the_strategy_decides_who_restarts() {
    for (strategy, expected) in [
        (Strategy::OneForOne, "-b +b"),
        (Strategy::RestForOne, "-b -c +b +c"),
        (Strategy::OneForAll, "-b -c -a +a +b +c"),
    ] {
        simulate(async {
            let mut tree = Tree::start(Policy { strategy, ..Policy::default() }).await;
            assert_eq!(tree.after(Do::Panic).await, expected);
        });
    }
}

#[test]
fn the_restart_policy_decides_which_exits_count() {
    for (restart, order, expected) in [
        (Restart::Permanent, Do::Stop, "-b +b"),
        (Restart::Transient, Do::Stop, "-b"),
        (Restart::Transient, Do::Panic, "-b +b"),
        (Restart::Temporary, Do::Panic, "-b"),
    ] {
        simulate(async {
            let mut tree = Tree::start(Policy { restart, ..Policy::default() }).await;
            assert_eq!(tree.after(order).await, expected);
        });
    }
}

#[test]
fn a_panic_refuses_callers_at_once_and_the_address_survives() {
    simulate(async {
        let mut tree = Tree::start(Policy::default()).await;
        let began = Instant::now();
        tree.b.tell(Do::Panic).unwrap();
        assert_eq!(tree.b.ask(Do::Answer).await, Err(MailboxError::Down));
        assert_eq!(tree.b.ask(Do::Answer).await, Err(MailboxError::Down));
        assert_eq!(began.elapsed(), Duration::ZERO);
        assert_eq!(crate::api::Problem::from(MailboxError::Down).status, 503);

        tree.events().await;
        assert_eq!(tree.b.ask(Do::Answer).await, Ok(()));
        let b = tree.root.report().into_iter().find(|actor| actor.name == "b").unwrap();
        assert_eq!((b.state, b.restarts), (ActorState::Running, 1));
        assert_eq!((b.last_exit.unwrap(), b.parent.unwrap()), ("panicked: as ordered".into(), "group".into()));
    });
}

#[test]
fn backoff_doubles_up_to_its_maximum() {
    simulate(async {
        let mut tree = Tree::start(Policy { max_backoff: Duration::from_millis(300), ..Policy::default() }).await;
        for expected in [100, 200, 300, 300] {
            let began = Instant::now();
            tree.b.tell(Do::Panic).unwrap();
            while tree.log.recv().await.unwrap() != "+b" {}
            assert_eq!(began.elapsed().as_millis(), expected);
        }
    });
}

#[test]
fn a_spent_budget_escalates_up_to_the_root() {
    simulate(async {
        let mut tree = Tree::start(Policy { max_restarts: 1, ..Policy::default() }).await;
        assert_eq!(tree.after(Do::Panic).await, "-b +b");
        assert_eq!(tree.after(Do::Panic).await, "-b -c -a +a +b +c");
        assert_eq!(tree.after(Do::Panic).await, "-b +b");
        assert_eq!(tree.after(Do::Panic).await, "-b -c -a");
        let reason = tree.exit.await.unwrap().to_string();
        assert!(reason.starts_with("root needed more than 1 restarts") && reason.ends_with("b: panicked: as ordered"));
    });
}

#[test]
fn old_restarts_and_requested_ones_spend_no_budget() {
    simulate(async {
        let mut tree = Tree::start(Policy { max_restarts: 1, ..Policy::default() }).await;
        for _ in 0..3 {
            assert_eq!(tree.after(Do::Panic).await, "-b +b");
            assert!(tree.root.restart("b").await);
            assert_eq!(tree.events().await, "-b +b");
            sleep(Policy::default().within).await;
        }
        assert!(!tree.root.restart("nobody").await);
    });
}

#[test]
fn shutdown_is_start_up_reversed_even_past_a_hung_actor() {
    simulate(async {
        let mut tree = Tree::start(Policy::default()).await;
        tree.after(Do::Hang).await;
        assert_eq!(tree.root.unresponsive(Duration::from_secs(2)).await, ["b"]);
        tree.stop.cancel();
        assert_eq!((&mut tree.exit).await.unwrap(), Exit::Stopped);
        assert_eq!(tree.events().await, "-c -b -a");
    });
}

#[test]
fn a_full_mailbox_refuses_or_makes_the_sender_wait() {
    simulate(async {
        let mut tree = Tree::start(Policy::default()).await;
        tree.after(Do::GoDeaf).await;
        let told = [(); 3].map(|()| tree.b.clone().tell(Do::Stop));
        assert_eq!(told, [Ok(()), Ok(()), Err(MailboxError::Full)]);
        assert!(tokio::time::timeout(Duration::from_secs(60), tree.b.send(Do::Stop)).await.is_err());
        assert_eq!(tree.b.vitals().depth(), 2);
        assert!(tree.root.unresponsive(Duration::from_secs(2)).await.is_empty());
    });
}
