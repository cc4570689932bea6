//! The methods of observer.proto.

use std::{sync::Arc, time::Duration};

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
    api::{self, observer_server::Observer, watch_event::Event},
    hub::{self, Hub, Update},
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Service {
    pub hub: Arc<Hub>,
    pub max_subscribers: u32,
}

/// Counts as a subscriber until it is dropped.
struct Subscription {
    hub: Arc<Hub>,
    updates: Receiver<Update>,
    namespaces: Vec<String>,
}

impl Subscription {
    async fn next(&mut self) -> Result<(u64, Event), Status> {
        loop {
            match self.updates.recv().await {
                Ok(update) if !hub::is_within(&update.record, &self.namespaces) => {}
                Ok(Update {
                    sequence,
                    record,
                    is_removal,
                }) => {
                    let record = Arc::unwrap_or_clone(record);
                    return Ok((
                        sequence,
                        if is_removal {
                            Event::Remove(record)
                        } else {
                            Event::Upsert(record)
                        },
                    ));
                }
                Err(RecvError::Closed) => return Err(hub::stopping()),
                Err(RecvError::Lagged(missed)) => {
                    self.hub.instruments.lagged.inc();
                    return Err(Status::data_loss(format!(
                        "you fell behind and missed {missed} changes; watch again"
                    )));
                }
            }
        }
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
        let namespaces = request.into_inner().namespaces;
        let instruments = &self.hub.instruments;
        // One lock covers the snapshot and the subscription, so that no change falls between them.
        let contents = self.hub.lock_if_serving()?;
        if contents.subscribers() >= self.max_subscribers {
            instruments.over_limit.inc();
            let limit = self.max_subscribers;
            return Err(Status::resource_exhausted(format!(
                "there are {limit} subscribers already; raise --max-subscribers"
            )));
        }
        let (epoch, sequence) = (contents.status.epoch, contents.status.sequence);
        let snapshot = contents
            .snapshot(&namespaces)
            .into_iter()
            .map(|record| Event::Upsert(Arc::unwrap_or_clone(record)));
        let opening = snapshot
            .chain([Event::Synced(api::Synced {})])
            .map(move |event| Ok((sequence, event)));

        let updates = contents.subscribe().ok_or_else(hub::stopping)?;
        instruments.subscribers.inc();
        let subscription = Subscription {
            hub: self.hub.clone(),
            updates,
            namespaces,
        };
        let changes = stream::unfold(Some(subscription), |subscription| async {
            let mut subscription = subscription?;
            let next = subscription.next().await;
            let goes_on = next.is_ok();
            Some((next, goes_on.then_some(subscription)))
        });
        let events = stream::iter(opening).chain(changes);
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
        let records = contents
            .snapshot(&request.get_ref().namespaces)
            .into_iter()
            .map(Arc::unwrap_or_clone)
            .collect();
        Ok(Response::new(api::ListResponse {
            epoch: contents.status.epoch,
            sequence: contents.status.sequence,
            records,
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
            let upserted = self.hub.upserted.notified();
            if let Some(record) = self.hub.lock_if_serving()?.owner(ip) {
                return Ok(Response::new(api::LookupResponse {
                    record: Some(record),
                }));
            }
            if Instant::now() >= deadline || timeout_at(deadline, upserted).await.is_err() {
                return Err(Status::not_found(format!("no pod on this node has {ip}")));
            }
        }
    }

    async fn status(
        &self,
        _: Request<api::StatusRequest>,
    ) -> Result<Response<api::StatusResponse>, Status> {
        Ok(Response::new(self.hub.status()))
    }
}

#[cfg(test)]
mod tests;
