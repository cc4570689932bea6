//! The methods of observer.proto.

use std::{
    sync::{Arc, Weak},
    time::Duration,
    vec,
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use observer_core::parse_ip;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, timeout_at},
};
use tonic::{Request, Response, Status};

use super::{
    acknowledgements::NamedWatch,
    api::{self, observer_server::Observer, watch_event::Event},
    explain,
    hub::{self, Hub, Update},
};
use crate::clients::{Admission, Permit};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Service {
    pub hub: Arc<Hub>,
}

/// Counts as a subscriber until it is dropped.
struct Subscription {
    hub: Arc<Hub>,
    _permit: Permit,
    /// The records of the snapshot that are still to be sent. They are weak references, so a
    /// subscriber that never reads pins no old records. The backlog keeps them alive while the
    /// subscriber can still catch up.
    snapshot: Option<vec::IntoIter<Weak<api::Record>>>,
    snapshot_sequence: u64,
    updates: Receiver<Option<Update>>,
    namespaces: Vec<String>,
    named: Option<NamedWatch>,
}

impl Subscription {
    async fn next(&mut self) -> Result<(u64, Event), Status> {
        let (sequence, event) = self.next_event().await?;
        if let Some(named) = self.named.as_ref().filter(|_| self.snapshot.is_none()) {
            named.mark_sent(sequence);
        }
        Ok((sequence, event))
    }

    async fn next_event(&mut self) -> Result<(u64, Event), Status> {
        if let Some(snapshot) = &mut self.snapshot {
            let event = match snapshot.next().map(|record| record.upgrade()) {
                Some(Some(record)) => Event::Upsert(Arc::unwrap_or_clone(record)),
                Some(None) => return Err(self.fell_behind()),
                None => {
                    self.snapshot = None;
                    let subscription = self.named.as_ref().map_or(0, |named| named.id);
                    Event::Synced(api::Synced { subscription })
                }
            };
            return Ok((self.snapshot_sequence, event));
        }
        loop {
            match self.updates.recv().await {
                Ok(Some(update)) if hub::is_within(&update.record, &self.namespaces) => {
                    let record = Arc::unwrap_or_clone(update.record);
                    let event = match update.is_removal {
                        true => Event::Remove(record),
                        false => Event::Upsert(record),
                    };
                    return Ok((update.sequence, event));
                }
                Ok(_) => {}
                Err(RecvError::Closed) => return Err(hub::stopping()),
                Err(RecvError::Lagged(_)) => return Err(self.fell_behind()),
            }
        }
    }

    fn fell_behind(&self) -> Status {
        self.hub.instruments.lagged.inc();
        Status::data_loss("you fell behind and missed changes; watch again")
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.hub.instruments.subscribers.dec();
    }
}

#[tonic::async_trait]
impl Observer for Service {
    type WatchStream = BoxStream<'static, Result<api::WatchEvent, Status>>;

    async fn watch(
        &self,
        request: Request<api::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let admission = request.extensions().get::<Admission>();
        let admission =
            admission.ok_or_else(|| Status::internal("the call came by no connection"))?;
        let admission = admission.try_add_watch().map_err(|limit| {
            Status::resource_exhausted(format!(
                "there are {limit} subscribers already; raise --max-subscribers"
            ))
        })?;
        let api::WatchRequest { namespaces, name } = request.into_inner();
        let name = name.trim().to_ascii_lowercase();
        // One lock covers the snapshot and the subscription, so that no change falls between them.
        let contents = self.hub.lock_if_serving()?;
        let (epoch, snapshot_sequence) = (contents.status.epoch, contents.status.sequence);
        let (records, updates) = (contents.records(), contents.subscribe());
        drop(contents);

        let snapshot = Vec::from_iter(hub::select(records, &namespaces).iter().map(Arc::downgrade));
        let subscription = Subscription {
            updates: updates.ok_or_else(hub::stopping)?,
            hub: self.hub.clone(),
            _permit: admission,
            snapshot: Some(snapshot.into_iter()),
            snapshot_sequence,
            named: (!name.is_empty()).then(|| self.hub.acknowledgements.join(&name, &namespaces)),
            namespaces,
        };
        self.hub.instruments.subscribers.inc();
        let events = stream::unfold(Some(subscription), |subscription| async {
            let mut subscription = subscription?;
            let next = subscription.next().await;
            let goes_on = next.is_ok();
            Some((next, goes_on.then_some(subscription)))
        });
        let events = events.map(move |next| {
            next.map(|(sequence, event)| api::WatchEvent {
                epoch,
                sequence,
                event: Some(event),
            })
        });
        Ok(Response::new(events.boxed()))
    }

    async fn list(
        &self,
        request: Request<api::ListRequest>,
    ) -> Result<Response<api::ListResponse>, Status> {
        let contents = self.hub.lock_if_serving()?;
        let (epoch, sequence) = (contents.status.epoch, contents.status.sequence);
        let records = contents.records();
        drop(contents);
        let records = hub::select(records, &request.get_ref().namespaces);
        Ok(Response::new(api::ListResponse {
            epoch,
            sequence,
            records: records.into_iter().map(Arc::unwrap_or_clone).collect(),
        }))
    }

    async fn lookup(
        &self,
        request: Request<api::LookupRequest>,
    ) -> Result<Response<api::LookupResponse>, Status> {
        let api::LookupRequest { ip, wait } = request.into_inner();
        let ip = parse_ip(&ip).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let wait = Duration::try_from(wait.unwrap_or_default())
            .ok()
            .filter(|wait| *wait <= LONGEST_WAIT);
        let deadline = Instant::now()
            + wait
                .ok_or_else(|| Status::invalid_argument("the wait must be from 0 to 60 seconds"))?;
        loop {
            let upserted = self.hub.upsert_notifier(ip).notified();
            let owner = self.hub.lock_if_serving()?.owner(ip);
            if let Some(record) = owner {
                return Ok(Response::new(api::LookupResponse {
                    record: Some(Arc::unwrap_or_clone(record)),
                }));
            }
            if Instant::now() >= deadline || timeout_at(deadline, upserted).await.is_err() {
                return Err(Status::not_found(format!("no pod on this node has {ip}")));
            }
        }
    }

    async fn acknowledge(
        &self,
        request: Request<api::AcknowledgeRequest>,
    ) -> Result<Response<api::AcknowledgeResponse>, Status> {
        let api::AcknowledgeRequest {
            epoch,
            subscription,
            sequence,
        } = request.into_inner();
        if epoch != self.hub.lock().status.epoch {
            return Err(Status::not_found(
                "that epoch is another daemon's; watch again",
            ));
        }
        self.hub
            .acknowledgements
            .acknowledge(subscription, sequence)?;
        Ok(Response::new(api::AcknowledgeResponse {}))
    }

    async fn explain(
        &self,
        request: Request<api::ExplainRequest>,
    ) -> Result<Response<api::ExplainResponse>, Status> {
        let node_name = self.hub.lock_if_serving()?.status.node_name.clone();
        let mut selection = explain::Selection::default();
        let core = self.hub.core.upgrade().ok_or_else(hub::stopping)?;
        core.inspect(&mut |node| selection = explain::select(node, request.get_ref()));
        Ok(Response::new(selection.into_response(node_name)))
    }

    async fn status(
        &self,
        _: Request<api::StatusRequest>,
    ) -> Result<Response<api::StatusResponse>, Status> {
        if let Some(search) = self.hub.core.upgrade().and_then(|it| it.engine_search()) {
            search.refresh().await;
        }
        Ok(Response::new(self.hub.status()))
    }
}

#[cfg(test)]
mod tests;
