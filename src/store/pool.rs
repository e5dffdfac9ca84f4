use std::sync::Arc;
use std::time::Duration;

use bb8::{Pool, PooledConnection, QueueStrategy};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::FromSqlOwned;

use super::connection::{Connection, Connector};
use super::errors::{internal, unavailable};
use super::target::Target;
use super::turns::Turns;
use super::{Param, Result};
use crate::api::{Code, Problem};
use crate::config;

/// The database. A connection is held for one statement, so everything works with a pool of one.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    patience: Duration,
    is_urgent: bool,
}

struct Shared {
    pool: Pool<Connector>,
    connector: Connector,
    turns: Turns,
    checkout_timeout: Duration,
}

/// The connections now, and totals since the start.
pub struct PoolState {
    pub open: u32,
    pub idle: u32,
    pub checkouts: u64,
    pub waited: Duration,
    /// Statements that got no connection.
    pub refused: u64,
}

impl Store {
    /// Connects on first use. The connections are driven by the runtime that calls this.
    pub fn new(target: Target, config: &config::Database) -> Self {
        let connector = Connector::new(target);
        let pool = Pool::builder()
            .max_size(config.pool_size.get())
            .connection_timeout(config.checkout_timeout.0)
            .retry_connection(false)
            // The connection that was just used has its plans cached, and its process is warm.
            .queue_strategy(QueueStrategy::Lifo)
            .build_unchecked(connector.clone());
        let (turns, checkout_timeout) = (Turns::new(config.pool_size.get()), config.checkout_timeout.0);
        let shared = Arc::new(Shared { pool, connector, turns, checkout_timeout });
        Self { shared, patience: checkout_timeout, is_urgent: false }
    }

    pub fn target(&self) -> &Target {
        &self.shared.connector.target
    }

    pub fn pool_state(&self) -> PoolState {
        let (state, (waited, refused)) = (self.shared.pool.state(), self.shared.turns.waited_and_refused());
        PoolState {
            open: state.connections,
            idle: state.idle_connections,
            checkouts: state.statistics.get_direct + state.statistics.get_waited,
            waited,
            refused: refused + state.statistics.get_timed_out,
        }
    }

    /// How long a statement may take.
    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// The same store, for a statement that is known to take long.
    pub fn more_patient(&self, by: Duration) -> Self {
        Self { patience: self.patience + by, ..self.clone() }
    }

    /// The same store, for a statement that ends work or keeps it alive. Under overload it goes before new work.
    pub fn urgent(&self) -> Self {
        Self { is_urgent: true, ..self.clone() }
    }

    pub async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let connector = &self.shared.connector;
        let _turn = self.take_turn().await?;
        let mut connection = self.checkout().await?;
        connection.in_doubt = true;
        let mark = connector.silence.mark();
        // The wait for a turn is not counted: a statement cut short by it would cost a sound connection.
        let answer = timeout(self.patience, connection.query(sql, params)).await;
        let answer = answer.inspect(|_| connector.silence.heard()).unwrap_or_else(|_| {
            self.cancel(&connection);
            connector.timed_out(mark);
            Err(unavailable(format_args!("it did not answer within {}s", self.patience.as_secs_f32().round())))
        });
        match &answer {
            Err(problem) if problem.code == Code::DatabaseUnavailable => connector.distrust_all(),
            _ => connection.in_doubt = false,
        }
        answer
    }

    pub async fn run(&self, sql: &str, params: &[&dyn Param]) -> Result<()> {
        self.query(sql, params).await.map(drop)
    }

    pub async fn row(&self, sql: &str, params: &[&dyn Param]) -> Result<Row> {
        self.query(sql, params).await?.pop().ok_or_else(|| internal(format_args!("no row from {sql}")))
    }

    /// The first column of the only row.
    pub async fn value<T: FromSqlOwned>(&self, sql: &str, params: &[&dyn Param]) -> Result<T> {
        self.row(sql, params).await?.try_get(0).map_err(internal)
    }

    /// The answer of a statement that returns a count.
    pub async fn count(&self, sql: &str, params: &[&dyn Param]) -> Result<u64> {
        self.value(sql, params).await.map(i64::unsigned_abs)
    }

    /// The first column of every row.
    pub async fn column<T: FromSqlOwned>(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<T>> {
        self.query(sql, params).await?.iter().map(|row| row.try_get(0).map_err(internal)).collect()
    }

    /// The first column of every row, which is JSON as `text`. A null is read as `null`.
    pub async fn parsed<T: DeserializeOwned>(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<T>> {
        self.query(sql, params).await?.iter().map(|row| parse(row.get::<_, Option<_>>(0).unwrap_or("null"))).collect()
    }

    async fn take_turn(&self) -> Result<Option<SemaphorePermit<'_>>> {
        let Shared { turns, connector, checkout_timeout, .. } = &*self.shared;
        connector.silence.check().await?;
        if self.is_urgent {
            return Ok(None);
        }
        let Some(turn) = turns.take(*checkout_timeout).await else {
            return Err(Problem::new(Code::Backlogged, "the database is not keeping up: try again shortly"));
        };
        connector.silence.check().await.map(|()| Some(turn))
    }

    pub(super) async fn checkout(&self) -> Result<PooledConnection<'_, Connector>> {
        let Shared { pool, connector, .. } = &*self.shared;
        let mut failures = connector.failures.subscribe();
        let nothing_to_wait_for = async {
            while failures.changed().await.is_ok() && pool.state().connections > 0 {}
            failures.borrow().clone()
        };
        tokio::select! {
            biased;
            got = pool.get() => got.map_err(|_| unavailable("every connection of the pool stayed busy")),
            Some(problem) = nothing_to_wait_for => Err(problem),
        }
    }

    /// A dropped query would still run, and might commit long after its caller was told that it failed.
    fn cancel(&self, connection: &Connection) {
        let (token, tls) = (connection.client.cancel_token(), self.target().tls.clone());
        tokio::spawn(timeout(self.patience, async move { token.cancel_query(tls).await }));
    }
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(internal)
}
