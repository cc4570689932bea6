use futures_util::FutureExt;
use observer_core::{
    Family, Health, Input, Ips, Node, PodName, PodRef, Record, Source, State, Time,
};
use tonic::Code;

use super::*;
use crate::{
    clients::{Client, Clients, Limits},
    feed::{Core, Instruments},
};

/// Notes what each subscriber has acknowledged, or `None` when it leaves.
#[derive(Default)]
struct Listener(std::sync::Mutex<Vec<Option<u64>>>);

impl Core for Listener {
    fn deliver(self: Arc<Self>, input: Input) {
        if let Input::Subscriber(_, subscriber) = input {
            self.0
                .lock()
                .unwrap()
                .push(subscriber.map(|it| it.acknowledged));
        }
    }

    fn inspect(&self, _: &mut dyn FnMut(&Node)) {}
}

fn service(ready: bool) -> Service {
    service_of(Weak::<Listener>::new(), ready)
}

fn service_of(core: Weak<Listener>, ready: bool) -> Service {
    let (_, health) = tokio::sync::watch::channel(Health {
        ready,
        ..Health::default()
    });
    Service {
        hub: Arc::new(Hub::new(
            Default::default(),
            health,
            Default::default(),
            Instruments::default(),
            core,
        )),
    }
}

/// A connection to a server that takes one subscriber.
fn connection() -> Admission {
    let limits = Limits {
        connections: 1,
        watches: 1,
        bytes: 0,
        silence: Duration::from_secs(600),
    };
    Clients::new("socket", limits, drop).admit(Client::Process(1), |_| std::future::pending())
}

fn upsert(service: &Service, namespace: &str, ip: &str) {
    let record = Record {
        sandbox: namespace.into(),
        pod: PodRef {
            name: PodName::new(namespace, "web"),
            uid: "uid".into(),
        },
        ips: Ips::parse([ip]).unwrap(),
        state: State::Confirmed,
        netns_path: None,
        host_interface: None,
        primary: Family::V4,
        identity: None,
        observed_at: Time(0),
        source: Source::Cri,
    };
    let sequence = service.hub.status().sequence + 1;
    service.hub.upsert(sequence, &record);
}

async fn watch(
    service: &Service,
    admission: &Admission,
    namespaces: &[&str],
) -> Result<<Service as Observer>::WatchStream, Code> {
    let namespaces = namespaces.iter().map(|&name| name.to_owned()).collect();
    let mut request = Request::new(api::WatchRequest {
        namespaces,
        name: "fw".into(),
    });
    request.extensions_mut().insert(admission.clone());
    let response = service.watch(request).await;
    response
        .map(Response::into_inner)
        .map_err(|status| status.code())
}

#[tokio::test]
async fn a_filtered_watch_is_a_snapshot_a_marker_and_numbered_changes() {
    let service = service(true);
    upsert(&service, "a", "10.0.0.1");
    upsert(&service, "b", "10.0.0.2");
    let events = watch(&service, &connection(), &["a"]).await.unwrap();
    upsert(&service, "b", "10.0.0.3");
    service.hub.remove(4, &"a".into());
    service.hub.close();

    let describe = |event: Result<api::WatchEvent, Status>| match event
        .map(|event| (event.sequence, event.event))
    {
        Ok((sequence, Some(Event::Upsert(record)))) => format!("{sequence} +{}", record.namespace),
        Ok((sequence, Some(Event::Remove(record)))) => format!("{sequence} -{}", record.namespace),
        Ok((sequence, _)) => format!("{sequence} synced"),
        Err(status) => format!("{:?}", status.code()),
    };
    assert_eq!(
        events.map(describe).collect::<Vec<_>>().await,
        ["2 +a", "2 synced", "4 -a", "Unavailable"]
    );
}

#[tokio::test]
async fn a_snapshot_that_is_never_read_keeps_no_old_record_alive() {
    let service = service(true);
    upsert(&service, "a", "10.0.0.1");
    let first = Arc::downgrade(&service.hub.lock().records()[0]);
    let mut events = watch(&service, &connection(), &[]).await.unwrap();
    (0..10_000).for_each(|_| upsert(&service, "a", "10.0.0.2"));

    assert!(first.upgrade().is_none());
    let end = events.next().await.unwrap().unwrap_err();
    assert_eq!(end.code(), Code::DataLoss);
}

#[tokio::test]
async fn nothing_is_served_before_the_first_rebuild() {
    assert_eq!(
        watch(&service(false), &connection(), &[]).await.err(),
        Some(Code::Unavailable)
    );
}

#[tokio::test]
async fn a_subscriber_that_leaves_frees_its_place() {
    let service = service(true);
    let admission = connection();
    let first = watch(&service, &admission, &[]).await;
    assert_eq!(
        watch(&service, &admission, &[]).await.err(),
        Some(Code::ResourceExhausted)
    );
    drop(first);
    assert!(watch(&service, &admission, &[]).await.is_ok());
}

#[tokio::test]
async fn a_waiting_lookup_answers_as_soon_as_there_is_an_owner() {
    let service = service(true);
    let lookup = |seconds| {
        let wait = Some(prost_types::Duration { seconds, nanos: 0 });
        service.lookup(Request::new(api::LookupRequest {
            ip: "FD00::0001/64".into(),
            wait,
        }))
    };
    for (seconds, code) in [
        (0, Code::NotFound),
        (-1, Code::InvalidArgument),
        (61, Code::InvalidArgument),
    ] {
        assert_eq!(lookup(seconds).await.unwrap_err().code(), code);
    }
    let mut waiting = lookup(60);
    assert!((&mut waiting).now_or_never().is_none());
    upsert(&service, "a", "fd00::1");
    assert_eq!(
        waiting
            .now_or_never()
            .unwrap()
            .unwrap()
            .into_inner()
            .record
            .unwrap()
            .namespace,
        "a"
    );
}

#[tokio::test]
async fn only_what_a_live_watch_has_been_sent_can_be_acknowledged() {
    let core = Arc::new(Listener::default());
    let service = service_of(Arc::downgrade(&core), true);
    let acknowledge = async |epoch, sequence| {
        let request = api::AcknowledgeRequest {
            epoch,
            subscription: 1,
            sequence,
        };
        let answer = service.acknowledge(Request::new(request)).await;
        answer.map_or_else(|status| status.code(), |_| Code::Ok)
    };
    upsert(&service, "a", "10.0.0.1");
    let mut events = watch(&service, &connection(), &[]).await.unwrap();
    upsert(&service, "b", "10.0.0.2");

    events.next().await;
    assert_eq!(acknowledge(0, 1).await, Code::OutOfRange, "half a snapshot");
    events.next().await;
    assert_eq!(acknowledge(0, 2).await, Code::OutOfRange);
    assert_eq!(acknowledge(7, 1).await, Code::NotFound);
    assert_eq!(acknowledge(0, 1).await, Code::Ok);
    assert_eq!(acknowledge(0, 0).await, Code::Ok);
    drop(events);
    assert_eq!(acknowledge(0, 1).await, Code::NotFound);
    assert_eq!(*core.0.lock().unwrap(), [Some(0), Some(1), Some(1), None]);
}
