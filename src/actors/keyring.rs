//! This node's copy of the tokens and sessions, and the actor that keeps it fresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Mesh;
use crate::api::{Code, Problem, Token};
use crate::model::{Digest, TokenName};
use crate::store::{Credentials, Result, Store};
use crate::supervision::{Child, Mailbox, Periodic, RunNow, Upkeep};

/// A notice brings a change sooner. This bounds the delay where none arrives.
const READ_EVERY: Duration = Duration::from_secs(1);
/// An unknown token asks for a read, so this bounds what strangers can cost the database.
const LEAST_BETWEEN_READS: Duration = Duration::from_millis(50);

pub struct Key {
    pub token: Token,
    pub signing_secret: Option<String>,
    pub revoked: CancellationToken,
}

/// Whose a session is.
#[derive(Clone)]
pub enum Holder {
    Admin,
    Key(Arc<Key>),
}

#[derive(Default)]
pub struct Known {
    keys: HashMap<Digest, Arc<Key>>,
    sessions: HashMap<Digest, (Holder, Timestamp)>,
}

impl Known {
    pub fn key(&self, digest: Digest) -> Option<Arc<Key>> {
        self.keys.get(&digest).cloned()
    }

    pub fn session(&self, digest: Digest) -> Option<Holder> {
        self.sessions.get(&digest).filter(|(_, expires_at)| *expires_at > Timestamp::now()).map(|(who, _)| who.clone())
    }

    fn replace(&mut self, Credentials { tokens, sessions, .. }: Credentials) {
        let mut earlier = std::mem::take(&mut self.keys);
        for stored in tokens {
            let revoked = earlier.remove(&stored.digest).map(|key| key.revoked.clone()).unwrap_or_default();
            let key = Key { token: stored.token, signing_secret: stored.signing_secret, revoked };
            self.keys.insert(stored.digest, Arc::new(key));
        }
        earlier.values().for_each(|key| key.revoked.cancel());

        let by_name: HashMap<&TokenName, _> = self.keys.values().map(|key| (&key.token.name, key)).collect();
        let holder = |token: Option<TokenName>| match token {
            Some(name) => by_name.get(&name).map(|&key| Holder::Key(key.clone())),
            None => Some(Holder::Admin),
        };
        let sessions = sessions.into_iter().filter_map(|s| Some((s.digest, (holder(s.token)?, s.expires_at))));
        self.sessions = sessions.collect();
    }
}

pub struct Keyring {
    known: RwLock<Known>,
    /// When the last read began, and how it went.
    last_read: watch::Sender<(Instant, Result<()>)>,
    reader: Mailbox<Periodic<KeyringReader>>,
    store: Store,
}

impl Keyring {
    pub(super) fn new(store: Store) -> Self {
        let last_read = watch::Sender::new((Instant::now(), Ok(())));
        Self { known: RwLock::default(), last_read, reader: Mailbox::new(1), store }
    }

    /// Looks in memory. Before it says no it catches up, since another node may have just made what is looked for.
    pub async fn find<T>(&self, look: impl Fn(&Known) -> Option<T>) -> Result<Option<T>> {
        if let Some(found) = look(&self.known.read()) {
            return Ok(Some(found));
        }
        self.catch_up().await?;
        Ok(look(&self.known.read()))
    }

    /// Returns once a read that began after this call has ended. Callers share that read.
    pub async fn catch_up(&self) -> Result<()> {
        let (asked, mut reads) = (Instant::now(), self.last_read.subscribe());
        self.changed();
        match timeout(self.store.patience(), reads.wait_for(|(began, _)| *began >= asked)).await {
            Ok(Ok(read)) => read.1.clone(),
            _ => Err(Problem::new(Code::DatabaseUnavailable, "the database did not answer in time")),
        }
    }

    pub(super) fn changed(&self) {
        // A full mailbox holds this same message.
        self.reader.tell(RunNow).ok();
    }
}

pub struct KeyringReader {
    mesh: Mesh,
    version: String,
}

impl KeyringReader {
    pub fn child(mesh: &Mesh) -> Child {
        let own = mesh.clone();
        let reader = move || Self { mesh: own.clone(), version: String::new() };
        Periodic::child_at("keyring", &mesh.keyring().reader, READ_EVERY, reader)
    }
}

impl Upkeep for KeyringReader {
    async fn run_once(&mut self) -> anyhow::Result<u64> {
        let (keyring, began) = (self.mesh.keyring(), Instant::now());
        let read = keyring.store.credentials(&self.version).await.map(|changed| {
            if let Some(credentials) = changed {
                self.version.clone_from(&credentials.version);
                keyring.known.write().replace(credentials);
            }
        });
        keyring.last_read.send_modify(|last| *last = (began, read.clone()));
        sleep_until(began + LEAST_BETWEEN_READS).await;
        Ok(read.map(|()| 0)?)
    }
}
