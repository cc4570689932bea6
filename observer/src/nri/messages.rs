//! The fields of ttrpc and NRI in use, by their numbers. Decoding skips all others.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use observer_core::{Hook, PodName, PodRef, is_routable};
use prost::Message;

/// Late among the plugins, since an earlier one may still change the sandbox's network.
const INDEX: &str = "90";
/// `RUN_POD_SANDBOX`, as an event's number and as a mask of events.
const RUN_POD_SANDBOX: i32 = 1;

/// What the runtime asks of the plugin.
pub enum Call {
    /// With how long the runtime waits for an answer, if it says.
    Configure(Option<Duration>),
    Synchronize {
        has_more: bool,
    },
    RunPodSandbox(Hook),
    /// Anything else, and whatever cannot be read. An error would fail a pod, so it is answered too.
    Other,
}

impl Call {
    pub fn parse(body: Bytes) -> Self {
        Self::try_parse(body).unwrap_or(Self::Other)
    }

    fn try_parse(body: Bytes) -> Option<Self> {
        let Request {
            method, payload, ..
        } = Request::decode(body).ok()?;
        let sandbox = match &*method {
            "Configure" => {
                let millis = Configuration::decode(payload).ok()?.request_timeout;
                return Some(Self::Configure(
                    (millis > 0).then(|| Duration::from_millis(millis)),
                ));
            }
            "Synchronize" => {
                let has_more = Synchronization::decode(payload).ok()?.more;
                return Some(Self::Synchronize { has_more });
            }
            "RunPodSandbox" => Run::decode(payload).ok()?.sandbox?,
            "StateChange" => {
                let change = StateChange::decode(payload).ok()?;
                change.sandbox.filter(|_| change.event == RUN_POD_SANDBOX)?
            }
            _ => return None,
        };
        (!sandbox.id.is_empty()).then(|| Self::RunPodSandbox(sandbox.into()))
    }

    /// It always says success.
    pub fn answer(&self) -> Vec<u8> {
        // Both replies have their one field of use at the same number.
        let value = match *self {
            Self::Configure(_) => RUN_POD_SANDBOX,
            Self::Synchronize { has_more } => has_more.into(),
            _ => 0,
        };
        let response = Response {
            status: Some(Status::default()),
            payload: Reply { value }.encode_to_vec(),
        };
        response.encode_to_vec()
    }
}

pub fn registration() -> Vec<u8> {
    let registration = Registration {
        name: "podip-observer".into(),
        index: INDEX.into(),
    };
    let request = Request {
        service: "nri.pkg.api.v1alpha1.Runtime".into(),
        method: "RegisterPlugin".into(),
        payload: registration.encode_to_vec().into(),
    };
    request.encode_to_vec()
}

/// The runtime's reason, if this answer to the registration is a refusal.
pub fn refusal(body: Bytes) -> Option<String> {
    let status = Response::decode(body).ok()?.status?;
    (status.code != 0).then_some(status.message)
}

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    service: String,
    #[prost(string, tag = "2")]
    method: String,
    #[prost(bytes = "bytes", tag = "3")]
    payload: Bytes,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    status: Option<Status>,
    #[prost(bytes = "vec", tag = "2")]
    payload: Vec<u8>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

#[derive(Message)]
struct Registration {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    index: String,
}

#[derive(Message)]
struct Configuration {
    #[prost(uint64, tag = "5")]
    request_timeout: u64,
}

#[derive(Message)]
struct Synchronization {
    #[prost(bool, tag = "3")]
    more: bool,
}

#[derive(Message)]
struct Reply {
    #[prost(int32, tag = "2")]
    value: i32,
}

#[derive(Message)]
struct Run {
    #[prost(message, optional, tag = "1")]
    sandbox: Option<Sandbox>,
}

#[derive(Message)]
struct StateChange {
    #[prost(int32, tag = "1")]
    event: i32,
    #[prost(message, optional, tag = "2")]
    sandbox: Option<Sandbox>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    uid: String,
    #[prost(string, tag = "4")]
    namespace: String,
    #[prost(btree_map = "string, string", tag = "6")]
    annotations: BTreeMap<String, String>,
    #[prost(message, optional, tag = "8")]
    linux: Option<Linux>,
    #[prost(string, repeated, tag = "10")]
    ips: Vec<String>,
}

#[derive(Message)]
struct Linux {
    #[prost(message, repeated, tag = "5")]
    namespaces: Vec<Namespace>,
}

#[derive(Message)]
struct Namespace {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    path: String,
}

impl From<Sandbox> for Hook {
    fn from(sandbox: Sandbox) -> Self {
        let mut namespaces = sandbox.linux.iter().flat_map(|linux| &linux.namespaces);
        let netns = namespaces.find(|it| it.kind == "network" && !it.path.is_empty());
        let ips = sandbox.ips.iter().filter_map(|ip| ip.parse().ok());
        Self {
            sandbox: sandbox.id.as_str().into(),
            pod: PodRef {
                name: PodName::new(&sandbox.namespace, &sandbox.name),
                uid: sandbox.uid.into(),
            },
            netns_path: netns.map(|it| it.path.as_str().into()),
            ips: ips.filter(|&ip| is_routable(ip)).collect(),
            marks: (&sandbox.annotations).into(),
        }
    }
}
