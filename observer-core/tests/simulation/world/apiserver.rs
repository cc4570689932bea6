//! The apiserver: its versions, its watch, and the patches that reach it.

use std::time::Duration;

use serde_json::Value;

use super::{News, Step, World, pod_object::PodObject, tell};

#[derive(Default)]
pub struct Apiserver {
    version: u64,
    /// Changes that a watch has not yet taken: the pod, and what it is now unless it is deleted.
    pub changes: Vec<(usize, Option<PodObject>)>,
    /// Replies that their sender has not yet taken, by ticket.
    pub replies: Vec<(u64, Reply)>,
    /// Requests that were aborted in time.
    pub aborted: Vec<u64>,
    /// The Node has changed, and no watch has taken that yet.
    pub has_node_news: bool,
    tickets: u64,
}

pub struct Request {
    ticket: u64,
    name: String,
    patch: Value,
}

pub enum Reply {
    Stored(PodObject),
    TestFailed,
    NotFound,
    Unavailable,
}

impl World<'_> {
    pub fn pod_named(&self, name: &str) -> Option<usize> {
        (self.pods.iter()).position(|pod| pod.name == name && pod.object.is_some())
    }

    /// Stores a new version, unless nothing has changed.
    pub(super) fn store(&mut self, pod: usize, mut object: PodObject, writer: &str) {
        if self.pods[pod].object.as_ref() == Some(&object) {
            return;
        }
        self.apiserver.version += 1;
        object.edit()["metadata"]["resourceVersion"] = self.apiserver.version.to_string().into();
        tell!(self, "{writer} p{pod}: {object}");
        if !object.is_live() {
            self.pods[pod].ended_at.get_or_insert(self.now);
        }
        for ip in object.ips() {
            self.first_shown.entry((pod, ip)).or_insert(self.now);
            if !self.pods[pod].last_shown.contains(&ip) {
                self.shown_since.insert((pod, ip), self.now);
            }
        }
        self.retire_version(pod);
        self.pods[pod].last_shown = object.ips();
        self.pods[pod].object = Some(object.clone());
        self.apiserver.changes.push((pod, Some(object)));
        self.notify_engine(pod);
        self.notify_meddler(pod);
    }

    /// The pod's present version is about to be replaced or deleted.
    pub(super) fn retire_version(&mut self, pod: usize) {
        for ip in self.pods[pod].object.iter().flat_map(PodObject::ips) {
            self.shown_until.insert((pod, ip), self.now);
        }
    }

    /// The patch arrives whatever becomes of its sender. Returns the ticket of its reply.
    pub fn send_patch(&mut self, name: &str, patch: Value, takes: Duration) -> u64 {
        self.apiserver.tickets += 1;
        let request = Request {
            ticket: self.apiserver.tickets,
            name: name.to_owned(),
            patch,
        };
        self.agenda.add(self.now + takes, Step::Patch(request));
        self.apiserver.tickets
    }

    pub(super) fn serve_patch(&mut self, request: Request) {
        let is_away = self.now < self.outages.apiserver;
        let reply = match self.pod_named(&request.name) {
            _ if is_away || self.apiserver.aborted.contains(&request.ticket) => Reply::Unavailable,
            None => Reply::NotFound,
            Some(pod) => self.patch(pod, &request.patch),
        };
        self.apiserver.replies.push((request.ticket, reply));
    }

    fn patch(&mut self, pod: usize, patch: &Value) -> Reply {
        let before = self.pods[pod].object.clone().expect("it was found");
        let Some(after) = before.patched(patch) else {
            return Reply::TestFailed;
        };
        self.store(pod, after, "THE DAEMON patches");
        self.news.push(News::Patched { pod, before });
        self.reconcile_on_next_tick(pod);
        Reply::Stored(self.pods[pod].object.clone().expect("it was stored"))
    }
}
