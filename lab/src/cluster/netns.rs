//! Reaching into a lab's network from outside.

use std::net::TcpStream;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use machine::state::State;
use machine::sys;
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};
use ureq::Agent;
use ureq::tls::TlsConfig;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectionDetails, Connector, RustlsConnector, TcpConnector};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle on a node's network namespace, which follows it through a reboot.
#[derive(Clone, Debug)]
pub struct Netns(Option<State>);

impl Netns {
    /// For a program that runs on the node.
    pub(super) const OWN_NODE: Self = Self(None);

    pub(super) fn of(node: &State) -> Self {
        Self(Some(node.clone()))
    }

    /// Runs `job` on a thread inside the namespace. Sockets that it opens, and threads that it
    /// starts, stay there.
    pub fn run<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let init = match &self.0 {
            Some(node) => node.init()?,
            None => sys::pidfd(1)?,
        };
        thread::scope(|scope| {
            let inside = scope.spawn(|| {
                move_into_thread_name_spaces(init.as_fd(), ThreadNameSpaceType::NETWORK)
                    .context("the lab is gone")?;
                job()
            });
            inside
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Connects to `IP:PORT`.
    pub fn connect(&self, address: &str) -> Result<TcpStream> {
        let stream = self
            .run(|| {
                Ok(TcpStream::connect_timeout(
                    &address.parse()?,
                    CONNECT_TIMEOUT,
                )?)
            })
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// The status and body of a plain HTTP GET.
    pub fn http_get(&self, address: &str, path: &str) -> Result<(u16, String)> {
        let client = self.http_client(TlsConfig::default());
        let mut answer = client.get(format!("http://{address}{path}")).call()?;
        Ok((
            answer.status().as_u16(),
            answer.body_mut().read_to_string()?,
        ))
    }

    /// A client whose connections all start inside the namespace.
    pub(super) fn http_client(&self, tls: TlsConfig) -> Agent {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_connections_per_host(10)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_per_read(Some(Duration::from_secs(70)))
            .tls_config(tls)
            .user_agent("lab")
            .build();
        let connector = self.clone().chain(RustlsConnector::default());
        Agent::with_parts(config, connector, DefaultResolver::default())
    }
}

impl Connector for Netns {
    type Out = <TcpConnector as Connector>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        self.run(|| Ok(TcpConnector::default().connect(details, None)))
            .map_err(|error| ureq::Error::Other(error.into()))?
    }
}
