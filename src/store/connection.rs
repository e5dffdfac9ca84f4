//! A pooled connection, and when it stops being trusted.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bb8::ManageConnection;
use bb8_postgres::PostgresConnectionManager;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::errors::unavailable;
use super::target::Target;
use super::{Param, Result};
use crate::api::Problem;

/// Covers the whole handshake, which the URL's `connect_timeout` does not.
const HANDSHAKE: Duration = Duration::from_secs(4);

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
    postgres: PostgresConnectionManager<MakeRustlsConnect>,
    /// A connection is driven by the runtime that opened it, and HTTP threads stop before the actors do.
    runtime: Handle,
    era: Arc<AtomicU64>,
    /// Why the last attempt to connect failed. bb8 would hide that behind its timeout.
    pub failures: watch::Sender<Option<Problem>>,
}

impl Connector {
    pub fn new(Target { config, tls }: Target) -> Self {
        let postgres = PostgresConnectionManager::new(config, tls);
        Self { postgres, runtime: Handle::current(), era: Arc::default(), failures: watch::Sender::new(None) }
    }

    /// What broke one connection has most likely broken them all, and finding out one by one takes a timeout each.
    pub fn distrust_all(&self) {
        self.era.fetch_add(1, Relaxed);
    }

    async fn open(self) -> Result<Connection> {
        let era = self.era.load(Relaxed);
        let client = self.postgres.connect().await?;
        let defaults = "select reset_val not in ('on', 'remote_apply')
                or current_setting('default_transaction_isolation') <> 'read committed',
            -- Pins the value, so that a reload of the server's config cannot weaken it under this session.
            set_config('synchronous_commit', setting, false)
            from pg_settings where name = 'synchronous_commit'";
        let needs_overrides = client.query_typed_one(defaults, &[]).await?.get(0);
        Ok(Connection { client, in_doubt: false, needs_overrides, era })
    }
}

impl ManageConnection for Connector {
    type Connection = Connection;
    type Error = Problem;

    async fn connect(&self) -> Result<Connection> {
        let connector = self.clone();
        let opening = self.runtime.spawn(async { tokio::time::timeout(HANDSHAKE, connector.open()).await });
        let opened = match opening.await {
            Ok(Ok(opened)) => opened,
            _ => Err(unavailable("it does not answer")),
        };
        opened.inspect_err(|problem| drop(self.failures.send_replace(Some(problem.clone()))))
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
