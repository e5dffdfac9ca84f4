//! Numbered migrations. They run in one transaction under a lock, so nodes may start together, and through a pooler.

use anyhow::{Context, ensure};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, IsolationLevel};

use super::Store;

#[derive(Clone, Copy, Debug)]
pub struct Migration {
    /// The file's name without `.sql`, which begins with its number.
    pub name: &'static str,
    pub sql: &'static str,
}

/// The [`Migration`] in `migrations/NAME.sql`.
#[macro_export]
macro_rules! migration {
    ($name:literal) => {
        $crate::store::Migration {
            name: $name,
            sql: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/", $name, ".sql")),
        }
    };
}

const MIGRATIONS: &[Migration] = &[
    migration!("0001_tables"),
    migration!("0002_queues"),
    migration!("0003_enqueue"),
    migration!("0004_workflows"),
    migration!("0005_picking"),
    migration!("0006_refill"),
    migration!("0007_settle"),
    migration!("0008_control"),
    migration!("0009_reading"),
    migration!("0010_sql_interface"),
    migration!("0011_schedules"),
    migration!("0012_access"),
    migration!("0013_pipelines"),
    migration!("0014_runs"),
    migration!("0015_dashboard"),
    migration!("0016_sqs"),
    migration!("0017_sqs_moves"),
    migration!("0030_campaigns"),
    migration!("0031_stocking"),
    migration!("0032_opinions"),
    migration!("0033_progress"),
];

/// `create schema if not exists` needs the right to create one even where it exists, so this looks first.
const PREPARE: &str = "
    set local synchronous_commit = on;
    set local idle_in_transaction_session_timeout = '30s';
    select pg_advisory_xact_lock(hashtext('workmesh.migrate'));
    do $$ begin
        if not exists (select from pg_namespace where nspname = 'workmesh') then
            create schema workmesh;
        end if;
        if not exists (select from pg_tables where schemaname = 'workmesh' and tablename = 'migrations') then
            create table workmesh.migrations (name text primary key, applied_at timestamptz not null default now());
        end if;
    end $$";

impl Store {
    /// Brings the schema up to date, with the applications' migrations in their places by number.
    pub async fn migrate(&self, of_apps: &[Migration]) -> anyhow::Result<()> {
        let mut connection = self.checkout().await?;
        connection.in_doubt = true;
        let transaction = connection.client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
        let transaction = transaction.start().await?;
        transaction.batch_execute(PREPARE).await.context("cannot create the schema `workmesh`")?;
        for Migration { name, sql } in pending(transaction.client(), of_apps).await? {
            transaction.batch_execute(sql).await.with_context(|| format!("the migration {name} failed"))?;
            transaction.query_typed("insert into workmesh.migrations values ($1)", &[(&name, Type::TEXT)]).await?;
            tracing::debug!(name, "migrated");
        }
        Ok(transaction.commit().await?)
    }

    /// How many [`Self::migrate`] would apply. Fails where that would refuse the database.
    pub async fn pending_migrations(&self, of_apps: &[Migration]) -> anyhow::Result<usize> {
        Ok(pending(&self.checkout().await?.client, of_apps).await?.len())
    }
}

async fn pending(client: &Client, of_apps: &[Migration]) -> anyhow::Result<Vec<Migration>> {
    check_server(client).await?;
    let mut pending = [MIGRATIONS, of_apps].concat();
    pending.sort_by_key(|migration| migration.name);
    if client.query_typed_one("select to_regclass('workmesh.migrations') is null", &[]).await?.get(0) {
        return Ok(pending);
    }
    for applied in client.query_typed("select name from workmesh.migrations order by name", &[]).await? {
        let name: &str = applied.get(0);
        let place = pending.iter().position(|migration| migration.name == name).with_context(|| {
            format!("the database's schema is newer than this workmesh, which does not know the migration {name}")
        })?;
        pending.remove(place);
    }
    Ok(pending)
}

async fn check_server(client: &Client) -> anyhow::Result<()> {
    let sql = "select current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
        current_setting('fsync')::boolean";
    let row = client.query_typed_one(sql, &[]).await?;
    let (version, encoding, fsync): (i32, &str, bool) = (row.get(0), row.get(1), row.get(2));
    ensure!(version >= 14, "workmesh needs PostgreSQL 14 or later, and this is {version}");
    ensure!(encoding == "UTF8", "workmesh needs a database with the encoding UTF8, and this one has {encoding}");
    if !fsync {
        tracing::warn!("this PostgreSQL has fsync off, so a power cut can lose acknowledged jobs");
    }
    Ok(())
}
