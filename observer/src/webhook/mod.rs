//! The admission webhook, which runs the core's rules where the cluster serves no mutating policies.
//! It has no secret to mount: each replica makes its own certificate and adds it to the registration.

mod certificate;
mod renewal;
mod server;

use std::{net::SocketAddr, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_blocking,
    time::sleep,
};
use tracing::info;

use self::{renewal::Renewal, server::Server};
use crate::{admin, cluster::Api};

/// Time for every apiserver and proxy to learn that this replica is going.
const DRAINING: Duration = Duration::from_secs(5);

pub struct Settings {
    pub pod_name: String,
    pub listen: SocketAddr,
    pub certificate_lifetime: Duration,
    pub cluster: kube::Config,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    info!(version = env!("CARGO_PKG_VERSION"), "starting the webhook");
    keep_no_free_memory();
    // Start the blocking thread, which parses large reviews, now. Later, another pod may have used
    // up the node's PIDs.
    spawn_blocking(|| ()).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = admin::listen(settings.listen).await?;
    let api = Api::new(settings.cluster)?;
    let tls = watch::Sender::new(None);
    let is_draining = watch::Sender::new(false);
    let server = Server {
        tls: tls.subscribe(),
        is_draining: is_draining.subscribe(),
    };
    tokio::spawn(server.serve(listener));

    let renewal = Renewal::new(api, settings.pod_name, settings.certificate_lifetime, tls);
    tokio::select! {
        failure = renewal.run() => return failure,
        _ = terminate.recv() => {}
    }
    info!("stopping");
    is_draining.send_replace(true);
    sleep(DRAINING).await;
    Ok(())
}

/// By default glibc keeps freed large blocks, and a free pool for each thread, which would add to
/// the memory limit for reviews.
fn keep_no_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set limits of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
