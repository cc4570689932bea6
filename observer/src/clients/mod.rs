//! Limits the connections, watches and memory of all of a server's clients together. At a limit,
//! the client that holds the most loses a connection, so a bad client cannot keep a good one out.
//!
//! The limits of tonic and tower would not do: they are per connection, or first come, first
//! served.

mod table;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use observer_core::{Named, Time};
use tokio::{task::AbortHandle, time::sleep};
use tracing::warn;

pub use self::table::{Client, FROZEN_AFTER};
use self::table::{Connection, Id, Table};
use crate::clock;

const COMPLAINT_PAUSE: Duration = Duration::from_secs(5);

pub struct Limits {
    pub connections: usize,
    pub watches: usize,
    pub bytes: usize,
    /// For how long a connection may send nothing.
    pub silence: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Limit {
    Connections,
    Subscribers,
    Memory,
    Silence,
}

pub struct Clients {
    server: &'static str,
    limits: Limits,
    count_refusal: Box<dyn Fn(Limit) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    table: Table,
    tasks: HashMap<Id, AbortHandle>,
    last_id: Id,
    /// The sum of the table's bytes, cached because every message checks it.
    bytes: usize,
    complained_at: HashMap<Limit, Time>,
}

impl State {
    fn remove(&mut self, id: Id) -> Option<Client> {
        self.tasks.remove(&id)?.abort();
        let connection = self.table.0.remove(&id)?;
        self.bytes -= connection.bytes;
        Some(connection.client)
    }
}

impl Clients {
    pub fn new(
        server: &'static str,
        limits: Limits,
        count_refusal: impl Fn(Limit) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            server,
            limits,
            count_refusal: Box::new(count_refusal),
            state: Mutex::default(),
        })
    }

    /// Runs a connection as a task, until it ends or is evicted.
    pub fn admit<F>(
        self: &Arc<Self>,
        client: Client,
        serve: impl FnOnce(Admission) -> F,
    ) -> Admission
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut state = self.lock();
        state.last_id += 1;
        let (clients, id) = (self.clone(), state.last_id);
        let admission = Admission { clients, id };
        let (serving, own) = (serve(admission.clone()), admission.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                () = serving => drop(own.clients.lock().remove(id)),
                () = own.silence() => own.end(Limit::Silence),
            }
        });
        let connection = Connection {
            client,
            bytes: 0,
            watches: 0,
            heard_at: clock::now(),
        };
        state.tasks.insert(id, task.abort_handle());
        state.table.0.insert(id, connection);
        if state.table.0.len() > self.limits.connections {
            let spare = state.table.connection_to_evict().unwrap_or(id);
            self.end(&mut state, spare, Limit::Connections);
        }
        admission
    }

    fn end(&self, state: &mut State, id: Id, limit: Limit) {
        if let Some(client) = state.remove(id) {
            self.complain(state, client, limit, "closed a client's connection");
        }
    }

    fn complain(&self, state: &mut State, client: Client, limit: Limit, what: &str) {
        (self.count_refusal)(limit);
        let now = clock::now();
        if state
            .complained_at
            .get(&limit)
            .is_none_or(|&last| last + COMPLAINT_PAUSE <= now)
        {
            state.complained_at.insert(limit, now);
            let (server, limit) = (self.server, limit.name());
            warn!(server, ?client, limit, "{what} at a limit");
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection's handle for taking permits. Once the connection is closed, it gets no more.
#[derive(Clone)]
pub struct Admission {
    clients: Arc<Clients>,
    id: Id,
}

impl Admission {
    pub fn is_open(&self) -> bool {
        self.clients.lock().table.0.contains_key(&self.id)
    }

    pub fn mark_heard(&self) {
        if let Some(own) = self.clients.lock().table.0.get_mut(&self.id) {
            own.heard_at = clock::now();
        }
    }

    pub fn end(&self, limit: Limit) {
        self.clients.end(&mut self.clients.lock(), self.id, limit);
    }

    async fn silence(&self) {
        loop {
            let heard_at = (self.clients.lock().table.0.get(&self.id)).map(|own| own.heard_at);
            let now = clock::now();
            let end = heard_at.map(|at| at + self.clients.limits.silence);
            let Some(end) = end.filter(|&end| end > now) else {
                return;
            };
            sleep(end - now).await;
        }
    }

    /// Counts memory that is already allocated. If that exceeds the limit, connections are closed,
    /// possibly this one.
    pub fn hold(&self, bytes: usize) -> Option<Permit> {
        let (clients, mut state) = (&self.clients, self.clients.lock());
        state.table.0.get_mut(&self.id)?.bytes += bytes;
        state.bytes += bytes;
        while state.bytes > clients.limits.bytes {
            let (largest, _) = state.table.largest(|it| it.bytes)?;
            clients.end(&mut state, largest, Limit::Memory);
        }
        (state.table.0.contains_key(&self.id)).then(|| self.permit(bytes, 0))
    }

    /// Reserves memory for a new call. The client that holds the most is refused once three
    /// quarters of the limit are in use, so it gets an error before it would lose a connection.
    pub fn try_reserve(&self, bytes: usize) -> Option<Permit> {
        let (clients, mut state) = (&self.clients, self.clients.lock());
        let client = state.table.0.get(&self.id)?.client;
        if state.bytes + bytes > clients.limits.bytes / 4 * 3
            && state.table.largest(|it| it.bytes)?.1 == client
        {
            clients.complain(&mut state, client, Limit::Memory, "refused a call");
            return None;
        }
        drop(state);
        self.hold(bytes)
    }

    /// Counts a new watch, and evicts another if that is fair. The error is the limit on watches.
    pub fn try_add_watch(&self) -> Result<Permit, usize> {
        let (clients, mut state) = (&self.clients, self.clients.lock());
        let most = clients.limits.watches;
        let client = state.table.0.get(&self.id).ok_or(most)?.client;
        if state.table.total(|it| it.watches) >= most {
            let Some(spare) = state.table.watcher_to_evict(client, clock::now()) else {
                clients.complain(&mut state, client, Limit::Subscribers, "refused a watch");
                return Err(most);
            };
            clients.end(&mut state, spare, Limit::Subscribers);
        }
        state.table.0.get_mut(&self.id).ok_or(most)?.watches += 1;
        Ok(self.permit(0, 1))
    }

    fn permit(&self, bytes: usize, watches: usize) -> Permit {
        Permit {
            admission: self.clone(),
            bytes,
            watches,
        }
    }
}

/// Memory or a watch that counts against the limits until this is dropped.
pub struct Permit {
    admission: Admission,
    bytes: usize,
    watches: usize,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.admission.clients.lock();
        if let Some(own) = state.table.0.get_mut(&self.admission.id) {
            own.bytes -= self.bytes;
            own.watches -= self.watches;
            state.bytes -= self.bytes;
        }
    }
}
