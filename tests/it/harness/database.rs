use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Deref;

use tokio_postgres::Client;
use tokio_postgres::types::FromSqlOwned;
use url::Url;
use workmesh::store::target::Target;

use super::Postgres;

/// An empty database for one test. It is also an [`Sql`] session on itself.
pub struct Database {
    url: Url,
    sql: Sql,
    host: Host,
}

enum Host {
    Shared {
        url: String,
        name: String,
    },
    /// Under a bare `cargo test`, which works but is slower.
    Own {
        _postgres: Box<Postgres>,
    },
}

impl Database {
    pub async fn create() -> Self {
        let (url, host) = match std::env::var("WORKMESH_TEST_DATABASE_URL") {
            Ok(shared) => {
                let name = format!("test_{:016x}", rand::random::<u64>());
                Sql::connect(&shared).await.run(&format!("CREATE DATABASE {name}")).await;
                let mut url = Url::parse(&shared).unwrap();
                url.set_path(&name);
                (url, Host::Shared { url: shared, name })
            }
            Err(_) => {
                let postgres = Box::new(Postgres::start().await);
                (Url::parse(&postgres.url()).unwrap(), Host::Own { _postgres: postgres })
            }
        };
        Self { sql: Sql::connect(url.as_str()).await, url, host }
    }

    pub fn url(&self) -> String {
        self.url.to_string()
    }

    pub fn address(&self) -> SocketAddr {
        (self.url.host_str().unwrap(), self.url.port().unwrap_or(5432)).to_socket_addrs().unwrap().next().unwrap()
    }

    /// The URL of this database by way of a proxy or pooler.
    pub fn url_through(&self, address: SocketAddr) -> String {
        let mut url = self.url.clone();
        url.set_ip_host(address.ip()).and_then(|()| url.set_port(Some(address.port()))).unwrap();
        url.into()
    }

    /// Another session, to hold a transaction or a lock in.
    pub async fn session(&self) -> Sql {
        Sql::connect(self.url.as_str()).await
    }
}

impl Deref for Database {
    type Target = Sql;

    fn deref(&self) -> &Sql {
        &self.sql
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Host::Shared { url, name } = &self.host else { return };
        let drop_database = async {
            if let Ok(sql) = Sql::try_connect(url).await {
                let _ = sql.batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
            }
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| scope.spawn(|| runtime().block_on(drop_database)).join().unwrap());
    }
}

/// One connection. It is also a `tokio_postgres::Client`.
pub struct Sql(Client);

impl Sql {
    pub async fn connect(url: &str) -> Self {
        Self::try_connect(url).await.unwrap()
    }

    pub async fn try_connect(url: &str) -> anyhow::Result<Self> {
        let mut target = Target::parse(url)?;
        target.config.application_name("test");
        let (client, connection) = target.connect().await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    pub async fn run(&self, statements: &str) {
        self.0.batch_execute(statements).await.unwrap_or_else(|error| panic!("{statements}: {error:?}"));
    }

    /// The first column of every row.
    pub async fn column<T: FromSqlOwned>(&self, query: &str) -> Vec<T> {
        let rows = self.0.query_typed(query, &[]).await.unwrap_or_else(|error| panic!("{query}: {error:?}"));
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// The first column of the only row.
    pub async fn value<T: FromSqlOwned>(&self, query: &str) -> T {
        let mut column = self.column(query).await;
        assert_eq!(column.len(), 1, "rows from {query}");
        column.remove(0)
    }
}

impl Deref for Sql {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}
