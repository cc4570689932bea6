//! The named watches on the socket, and what each has acknowledged.

use std::collections::BTreeMap;

use crate::Subscriber;

#[derive(Default)]
pub struct Subscribers(BTreeMap<u64, Subscriber>);

impl Subscribers {
    /// `None` means that the watch has ended.
    pub fn update(&mut self, id: u64, subscriber: Option<Subscriber>) {
        match subscriber {
            Some(subscriber) => self.0.insert(id, subscriber),
            None => self.0.remove(&id),
        };
    }

    pub fn is_connected(&self, name: &str) -> bool {
        self.0.values().any(|it| *it.name == *name)
    }

    /// Whether there are subscribers of this name, and all have acknowledged the change. Any one of
    /// them may be the one that enforces policy.
    pub fn have_acknowledged(&self, name: &str, namespace: &str, change: u64) -> bool {
        let is_done = |it: &Subscriber| {
            let watches_namespace =
                it.namespaces.is_empty() || it.namespaces.iter().any(|n| n == namespace);
            !watches_namespace || it.acknowledged >= change
        };
        let mut named = self.0.values().filter(|it| *it.name == *name).peekable();
        named.peek().is_some() && named.all(is_done)
    }
}
