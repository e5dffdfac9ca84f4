//! A pooled connection, and when it stops being trusted.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bb8::ManageConnection;
use bb8_postgres::PostgresConnectionManager;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::errors::unavailable;
use super::silence::{Mark, Silence};
use super::target::Target;
use super::{Param, Result};
use crate::api::Problem;

/// Covers the whole handshake, which the URL's `connect_timeout` does not.
const HANDSHAKE: Duration = Duration::from_secs(4);
/// An attempt to connect that fails sooner than this was refused, not ignored.
const PROMPTLY: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    pub client: Client,
    /// A statement was sent and its answer not read, so nobody knows what state the connection is in.
    pub in_doubt: bool,
    /// The session's defaults would acknowledge a write before it is on disk, or isolate more than the functions expect.
    needs_overrides: bool,
    era: u64,
}

impl Connection {
    pub async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let params: Vec<(&(dyn ToSql + Sync), Type)> =
            params.iter().map(|param| (*param as _, param.pg_type())).collect();
        let query = self.client.query_typed(sql, &params);
        if !self.needs_overrides {
            return Ok(query.await?);
        }
        // Local to the transaction, so that it holds through a pooler. All three go out at once, in this order.
        let begin = "begin isolation level read committed;
            select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') <> 'remote_apply'";
        let (begun, rows, committed) =
            tokio::join!(biased; self.client.batch_execute(begin), query, self.client.batch_execute("commit"));
        Ok(begun.and(rows).and_then(|rows| committed.map(|()| rows))?)
    }
}

#[derive(Clone)]
pub(super) struct Connector {
    pub target: Target,
    pub silence: Arc<Silence>,
    /// A connection is driven by the runtime that opened it, and HTTP threads stop before the actors do.
    runtime: Handle,
    era: Arc<AtomicU64>,
    /// Why the last attempt to connect failed. bb8 would hide that behind its timeout.
    pub failures: watch::Sender<Option<Problem>>,
}

impl Connector {
    pub fn new(target: Target) -> Self {
        let (silence, era, failures) = Default::default();
        Self { target, silence, runtime: Handle::current(), era, failures }
    }

    /// What broke one connection has most likely broken them all, and finding out one by one takes a timeout each.
    pub fn distrust_all(&self) {
        self.era.fetch_add(1, Relaxed);
    }

    /// Something went unanswered. If all else has too `since`, requests are refused until the database is heard again.
    pub fn timed_out(&self, since: Mark) {
        if self.silence.suspect(since) {
            let connector = self.clone();
            self.runtime.spawn(async move { connector.silence.wait_out(|| connector.clone().probe()).await });
        }
    }

    /// Whether the database answers, even if only to refuse.
    async fn probe(self) -> bool {
        let began = Instant::now();
        self.open().await.is_ok() || began.elapsed() < PROMPTLY
    }

    async fn open(self) -> Result<Connection> {
        let opened = tokio::time::timeout(HANDSHAKE, self.shake_hands()).await;
        opened.unwrap_or_else(|_| Err(unavailable("it does not answer")))
    }

    async fn shake_hands(&self) -> Result<Connection> {
        let era = self.era.load(Relaxed);
        let connect = |config, tls| async move { PostgresConnectionManager::new(config, tls).connect().await };
        let client = self.target.first_to_answer(connect).await?;
        let defaults = "select reset_val not in ('on', 'remote_apply')
                or current_setting('default_transaction_isolation') <> 'read committed',
            -- Pins the value, so that a reload of the server's config cannot weaken it under this session.
            set_config('synchronous_commit', setting, false),
            -- Should this node vanish in mid-statement, the database lets go of its locks in seconds, not hours.
            set_config('tcp_user_timeout', '15000', false), set_config('tcp_keepalives_idle', '10', false),
            set_config('tcp_keepalives_interval', '2', false)
            from pg_settings where name = 'synchronous_commit'";
        let needs_overrides = client.query_typed_one(defaults, &[]).await?.get(0);
        Ok(Connection { client, in_doubt: false, needs_overrides, era })
    }
}

impl ManageConnection for Connector {
    type Connection = Connection;
    type Error = Problem;

    async fn connect(&self) -> Result<Connection> {
        let (began, mark) = (Instant::now(), self.silence.mark());
        let opened = self.runtime.spawn(self.clone().open()).await.unwrap_or_else(|stopped| Err(unavailable(stopped)));
        opened.inspect_err(|problem| {
            if began.elapsed() >= PROMPTLY {
                self.timed_out(mark);
            }
            self.failures.send_replace(Some(problem.clone()));
        })
    }

    /// Costs no round trip.
    async fn is_valid(&self, connection: &mut Connection) -> Result<()> {
        match self.has_broken(connection) {
            true => Err(Problem::new(crate::api::Code::DatabaseUnavailable, "the connection is gone")),
            false => Ok(()),
        }
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.in_doubt || connection.client.is_closed() || connection.era != self.era.load(Relaxed)
    }
}
