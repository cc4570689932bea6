//! The CRI client. It only reads: which sandboxes there are, whose each one is, when its first
//! container started, and which CNI plugins the runtime calls.

mod cni_status;
mod daemons;
mod endpoint;
mod messages;
mod search;
mod verbose;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use http::uri::PathAndQuery;
use observer_core::{
    ContainerTimes, Detail, FirstContainer, Inspected, Listed, MAX_GATE_TIMEOUT, PodName, PodRef,
    Report, SandboxId, is_routable,
};
use tokio::{
    sync::{OnceCell, Semaphore},
    task::JoinHandle,
    time::timeout,
};
use tonic::{Code, Status, client::Grpc};
use tracing::debug;

pub use self::{
    cni_status::CniStatus,
    endpoint::{UnusablePeer, parse_endpoint},
    search::Search,
};
use crate::{
    clock,
    clock_steps::ClockSteps,
    grpc::{self, Channel},
    host::{CniDirs, Host, NamedCniDirs},
};

const LIST_SANDBOXES: &str = "/runtime.v1.RuntimeService/ListPodSandbox";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A verbose status involves the sandbox's shim, which can hang.
const VERBOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// What kubelet allows.
const MAX_MESSAGE: usize = 16 << 20;
const CONCURRENT_INSPECTIONS: usize = 8;
const CONTAINERS_ASKED_ABOUT: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot connect to the CRI socket {}: {cause}; {cure}", socket.display())]
    Socket {
        socket: PathBuf,
        cause: io::Error,
        cure: &'static str,
    },
    #[error("{} does not answer CRI v1: {}; is it kubelet's --container-runtime-endpoint, with the CRI plugin on?", socket.display(), status.message())]
    Protocol {
        socket: PathBuf,
        status: Box<Status>,
    },
}

/// The kinds of request that the core makes.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Method {
    List,
    Status,
    Containers,
}

/// One connection to the runtime.
#[derive(Clone)]
pub struct Runtime {
    /// Its name and version.
    pub description: String,
    /// The process whose children's CNI calls may be believed.
    pub pid: Result<u32, UnusablePeer>,
    /// Its socket's path as the runtime and its plugins see it.
    pub socket: PathBuf,
    channel: Channel,
    inspections: Arc<Semaphore>,
    host: Arc<Host>,
    /// The CNI folders that the runtime names. They change only when it restarts.
    named_cni_dirs: Arc<OnceCell<Option<NamedCniDirs>>>,
}

/// A task that ends when the connection does.
type Closed = JoinHandle<hyper::Result<()>>;

impl Runtime {
    async fn connect(host: &Arc<Host>, socket: &Path) -> Result<(Self, Closed), ConnectError> {
        let connection = async { grpc::connect(&host.find(socket)?).await };
        let connection = connection.await.map_err(|cause| {
            let cure = match cause.kind() {
                io::ErrorKind::PermissionDenied => "run as root",
                _ => "start the runtime, or correct --cri-socket",
            };
            ConnectError::Socket {
                socket: socket.to_owned(),
                cause,
                cure,
            }
        })?;
        let mut runtime = Self {
            description: String::new(),
            pid: endpoint::runtime_pid(connection.peer_pid),
            socket: (connection.peer_path.filter(|it| it.is_absolute())).unwrap_or(socket.into()),
            channel: connection.channel,
            inspections: Arc::new(Semaphore::new(CONCURRENT_INSPECTIONS)),
            host: host.clone(),
            named_cni_dirs: Arc::default(),
        };
        let version: messages::Version = (runtime
            .call("/runtime.v1.RuntimeService/Version", (), TIMEOUT)
            .await)
            .map_err(|status| ConnectError::Protocol {
                socket: socket.to_owned(),
                status: status.into(),
            })?;
        runtime.description = format!("{} {}", version.runtime_name, version.runtime_version);
        Ok((runtime, connection.closed))
    }

    /// Oldest first. Unlike a status request, this makes the runtime log no error for an unknown id.
    pub async fn list(&self, only: Option<&SandboxId>) -> Result<Vec<Listed>, Status> {
        let filter = only.map(|id| messages::Filter {
            id: id.as_str().to_owned(),
            ..messages::Filter::default()
        });
        let request = messages::ListRequest { filter };
        let mut list: messages::List = self.call(LIST_SANDBOXES, request, TIMEOUT).await?;
        list.items.sort_by_key(|item| item.created_at);
        Ok(list.items.into_iter().filter_map(listed).collect())
    }

    pub async fn inspect(&self, id: &SandboxId, detail: Detail) -> Result<Inspected, Status> {
        let _turn = self.inspections.acquire().await;
        let ask = |verbose, limit| {
            let request = messages::StatusRequest {
                id: id.as_str().to_owned(),
                verbose,
            };
            self.call(
                "/runtime.v1.RuntimeService/PodSandboxStatus",
                request,
                limit,
            )
        };
        let answer = |response| match response {
            Ok(response) => Ok(report(id, response).map_or(Inspected::NotFound, Inspected::Report)),
            Err::<_, Status>(status) if status.code() == Code::NotFound => Ok(Inspected::NotFound),
            Err(status) => Err(status),
        };
        if detail != Detail::IpsAndNetnsPath {
            let brief = answer(ask(false, TIMEOUT).await)?;
            let has_ips = matches!(&brief, Inspected::Report(report) if !report.ips.is_empty());
            if detail == Detail::Ips || !has_ips {
                return Ok(brief);
            }
        }
        match answer(ask(true, VERBOSE_TIMEOUT).await) {
            Err(status) => {
                debug!(sandbox = %id, %status, "no verbose status, so no netns path");
                answer(ask(false, TIMEOUT).await)
            }
            answer => answer,
        }
    }

    pub async fn first_container(
        &self,
        id: &SandboxId,
        clock_steps: &ClockSteps,
    ) -> Result<FirstContainer, Status> {
        let _turn = self.inspections.acquire().await;
        let sandbox = id.as_str().to_owned();
        let filter = Some(messages::ContainerFilter { sandbox });
        let request = messages::ContainersRequest { filter };
        let list: messages::Containers = self
            .call(
                "/runtime.v1.RuntimeService/ListContainers",
                request,
                TIMEOUT,
            )
            .await?;
        let mut own = Vec::from_iter(
            list.items
                .into_iter()
                .filter(|it| it.sandbox == id.as_str()),
        );
        own.sort_by_key(|it| it.created_at);
        if own.is_empty() {
            return Ok(FirstContainer::Absent);
        }
        // A container that failed to start has no time for that, and the next one is then the first.
        let tried = own
            .into_iter()
            .take_while(|it| it.state != messages::CREATED);
        for container in tried.take(CONTAINERS_ASKED_ABOUT) {
            let request = messages::StatusRequest {
                id: container.id,
                verbose: false,
            };
            let method = "/runtime.v1.RuntimeService/ContainerStatus";
            let response: messages::ContainerStatusResponse =
                self.call(method, request, TIMEOUT).await?;
            if let Some(status) = response.status.filter(|it| it.started_at > 0) {
                return Ok(FirstContainer::Started(ContainerTimes {
                    created_at: clock::from_unix_nanos(container.created_at),
                    started_at: clock::from_unix_nanos(status.started_at),
                    clock_set_at: clock_steps.check(),
                }));
            }
        }
        Ok(FirstContainer::Created)
    }

    /// `None` if the runtime does not tell. The answer can be slow: it waits for a reload of the CNI
    /// configuration, which waits for each pod that the gate holds.
    pub async fn cni_status(&self) -> anyhow::Result<Option<CniStatus>> {
        let request = messages::RuntimeStatusRequest { verbose: true };
        let method = "/runtime.v1.RuntimeService/Status";
        let status: messages::RuntimeStatus =
            (self.call(method, request, MAX_GATE_TIMEOUT + TIMEOUT).await).map_err(|status| {
                anyhow!("the runtime does not give its status: {}", status.message())
            })?;
        Ok(status
            .info
            .get("cniconfig")
            .and_then(|info| CniStatus::parse(info)))
    }

    pub async fn cni_dirs(&self) -> anyhow::Result<CniDirs> {
        let ask = async || anyhow::Ok(self.cni_status().await?.map(|it| it.dirs));
        let named = self.named_cni_dirs.get_or_try_init(ask).await?;
        Ok(self.host.cni_dirs(named.as_ref()))
    }

    async fn call<Q, A>(
        &self,
        method: &'static str,
        request: Q,
        limit: Duration,
    ) -> Result<A, Status>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        let mut client = Grpc::with_origin(self.channel.clone(), grpc::origin())
            .max_decoding_message_size(MAX_MESSAGE);
        let call = async {
            client
                .ready()
                .await
                .map_err(|error| Status::unavailable(error.to_string()))?;
            let codec = tonic_prost::ProstCodec::default();
            client
                .unary(
                    tonic::Request::new(request),
                    PathAndQuery::from_static(method),
                    codec,
                )
                .await
        };
        let response = timeout(limit, call)
            .await
            .map_err(|_| Status::deadline_exceeded("no answer in time"))?;
        response.map(tonic::Response::into_inner)
    }
}

fn listed(item: messages::ListItem) -> Option<Listed> {
    let metadata = item.metadata?;
    Some(Listed {
        sandbox: item.id.as_str().into(),
        pod: PodRef {
            name: PodName::new(&metadata.namespace, &metadata.name),
            uid: metadata.uid.into(),
        },
        ready: item.state == messages::READY,
        created_at: clock::from_unix_nanos(item.created_at).min(clock::now()),
        attempt: metadata.attempt,
    })
}

fn report(id: &SandboxId, response: messages::StatusResponse) -> Option<Report> {
    // Runtimes take an id as a prefix.
    let status = response.status.filter(|status| status.id == id.as_str())?;
    let network = status.network.unwrap_or_default();
    let ips = [&network.ip]
        .into_iter()
        .chain(network.additional_ips.iter().map(|entry| &entry.ip));
    let options = status.linux.and_then(|linux| linux.namespaces?.options);
    Some(Report {
        host_network: options.is_some_and(|options| options.network == messages::NODE_NAMESPACE),
        ips: ips
            .filter_map(|ip| ip.parse().ok())
            .filter(|&ip| is_routable(ip))
            .collect(),
        netns_path: response
            .info
            .get("info")
            .and_then(|info| verbose::netns_path(info))
            .map(Into::into),
    })
}
