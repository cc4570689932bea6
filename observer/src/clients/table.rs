//! What each connection holds, and which one to evict at a limit.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    time::Duration,
};

use observer_core::Time;

/// A client that is silent for this long counts as frozen. The server pings it twice as often.
pub const FROZEN_AFTER: Duration = Duration::from_secs(10);
/// A client that has this many more watches than a newcomer must make room for it.
const SURPLUS_WATCHES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Client {
    /// All processes outside the daemon's PID namespace are process 0.
    Process(u32),
    Address(IpAddr),
}

/// A later connection has a higher id.
pub type Id = u64;

pub struct Connection {
    pub client: Client,
    pub bytes: usize,
    pub watches: usize,
    pub heard_at: Time,
}

#[derive(Default)]
pub struct Table(pub BTreeMap<Id, Connection>);

impl Table {
    pub fn total(&self, amount: impl Fn(&Connection) -> usize) -> usize {
        self.0.values().map(amount).sum()
    }

    fn by_client(&self, amount: impl Fn(&Connection) -> usize) -> HashMap<Client, usize> {
        let mut sums = HashMap::new();
        for connection in self.0.values() {
            *sums.entry(connection.client).or_default() += amount(connection);
        }
        sums
    }

    /// Finds the client that holds the most, and its connection that holds the most. On a tie, the
    /// oldest connection is chosen.
    pub fn largest(&self, amount: impl Fn(&Connection) -> usize) -> Option<(Id, Client)> {
        let sums = self.by_client(&amount);
        let holders = self.0.iter().filter(|(_, it)| amount(it) > 0);
        holders
            .max_by_key(|&(id, it)| (sums[&it.client], amount(it), Reverse(id)))
            .map(|(&id, it)| (id, it.client))
    }

    /// Never a connection with a watch, so that a flood of connections cannot end a watch.
    pub fn connection_to_evict(&self) -> Option<Id> {
        Some(self.largest(|it| usize::from(it.watches == 0))?.0)
    }

    /// The connection to close so that `newcomer` can watch: a frozen one, or else one of a client
    /// that has far more watches.
    pub fn watcher_to_evict(&self, newcomer: Client, now: Time) -> Option<Id> {
        let is_frozen = |it: &Connection| it.watches > 0 && it.heard_at + FROZEN_AFTER <= now;
        if let Some((&id, _)) = self.0.iter().find(|(_, it)| is_frozen(it)) {
            return Some(id);
        }
        let (id, holder) = self.largest(|it| it.watches)?;
        let watches_of = |client| self.total(|it| it.watches * usize::from(it.client == client));
        (watches_of(holder) >= watches_of(newcomer) + SURPLUS_WATCHES).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::{Client::Process, *};

    /// Each connection's process, bytes and watches, oldest first.
    fn table(connections: &[(u32, usize, usize)]) -> Table {
        let connection = |&(pid, bytes, watches)| Connection {
            client: Process(pid),
            bytes,
            watches,
            heard_at: Time(0),
        };
        Table((0..).zip(connections.iter().map(connection)).collect())
    }

    #[test]
    fn spreading_over_connections_does_not_hide_a_client() {
        let table = table(&[(1, 50, 0), (2, 20, 0), (2, 30, 0), (2, 20, 0)]);
        assert_eq!(table.largest(|it| it.bytes), Some((2, Process(2))));
    }

    #[test]
    fn a_flood_of_connections_loses_its_oldest_that_has_no_watch() {
        let table = table(&[(1, 0, 0), (2, 0, 1), (2, 0, 0), (2, 0, 0)]);
        assert_eq!(table.connection_to_evict(), Some(2));
    }

    #[test]
    fn a_watch_gives_way_only_if_its_client_is_frozen_or_has_many() {
        let (few, many) = (table(&[(1, 0, 3)]), table(&[(1, 0, 1), (2, 0, 200)]));
        assert_eq!(few.watcher_to_evict(Process(9), Time(0)), None);
        let later = Time(0) + Duration::from_secs(60);
        assert_eq!(few.watcher_to_evict(Process(9), later), Some(0));
        assert_eq!(many.watcher_to_evict(Process(9), Time(0)), Some(1));
        assert_eq!(many.watcher_to_evict(Process(2), Time(0)), None);
    }
}
