//! `verify-pod`: the programs in the pods of `verify`.

use std::{fs, io, mem, net::IpAddr, os::fd::AsRawFd, time::Duration};

use anyhow::Result;
use clap::Subcommand;
use futures_util::{
    StreamExt,
    future::{join_all, select_all, try_join_all},
    stream::FuturesOrdered,
};
use observer_client::verify::plan::{PORT, Peer, Plan, WrongFor};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

/// Kubelet copies this file into the pod's status, where `verify` reads it.
const RESULT_FILE: &str = "/dev/termination-log";
/// An attempt ends just before the kernel would retransmit its SYN, so it tests one packet only.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(900);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(50);
/// Time for the hook to exit. If the container ended first, kubelet would report the hook as
/// failed.
const HOOK_EXIT: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub enum Program {
    /// Accept connections
    Serve {
        #[arg(required = true, value_delimiter = ',')]
        ips: Vec<IpAddr>,
    },
    /// Dial the peers of a plan
    Dial { plan: String },
    /// Last until a hook has dialled
    AwaitHook,
}

pub async fn run(program: Program) -> Result<()> {
    match program {
        Program::Serve { ips } => {
            let listeners = ips.iter().map(|&ip| TcpListener::bind((ip, PORT)));
            let listeners = try_join_all(listeners).await?;
            let mut terminate = signal(SignalKind::terminate())?;
            loop {
                tokio::select! {
                    _ = select_all(listeners.iter().map(|it| Box::pin(it.accept()))) => {}
                    _ = terminate.recv() => break,
                }
            }
        }
        Program::Dial { plan } => {
            let plan: Plan = serde_json::from_str(&plan)?;
            let patience = Duration::from_millis(plan.patience_ms);
            let result = match plan.is_control {
                true => at_rest(&plan.peers, patience).await,
                false => join_all(plan.peers.iter().map(|&it| wrong_for(it, patience))).await,
            };
            fs::write(RESULT_FILE, serde_json::to_vec(&result)?)?;
        }
        Program::AwaitHook => {
            while fs::metadata(RESULT_FILE)?.len() == 0 {
                sleep(BETWEEN_ATTEMPTS).await;
            }
            sleep(HOOK_EXIT).await;
        }
    }
    Ok(())
}

/// Measures how long dials to the peer go against the policy. Attempts overlap, since a dropped one
/// is noticed only at its timeout.
async fn wrong_for(peer: Peer, patience: Duration) -> WrongFor {
    let started_at = Instant::now();
    let attempt = |after_ms| async move { follows_policy(peer).await.then_some(after_ms) };
    let mut attempts = FuturesOrdered::from_iter([attempt(0)]);
    let mut ticks = interval(BETWEEN_ATTEMPTS);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    loop {
        tokio::select! {
            biased;
            Some(answer) = attempts.next() => if answer.is_some() { return answer },
            _ = ticks.tick(), if started_at.elapsed() < patience => {
                attempts.push_back(attempt(started_at.elapsed().as_millis() as u64));
            }
            else => return None,
        }
    }
}

/// Dials all peers in rounds, until every dial of one round follows the policy.
async fn at_rest(peers: &[Peer], patience: Duration) -> Vec<WrongFor> {
    let started_at = Instant::now();
    loop {
        let round = join_all(peers.iter().copied().map(follows_policy)).await;
        if !round.contains(&false) || started_at.elapsed() > patience {
            return round.iter().map(|is_right| is_right.then_some(0)).collect();
        }
        sleep(4 * BETWEEN_ATTEMPTS).await;
    }
}

async fn follows_policy(peer: Peer) -> bool {
    match timeout(ATTEMPT_TIMEOUT, TcpStream::connect((peer.ip, PORT))).await {
        // A process that is short of CPU can connect after its timeout, so check that the first SYN
        // was the one that got through.
        Ok(Ok(stream)) => peer.is_allowed && retransmissions(&stream).is_ok_and(|count| count == 0),
        _ => !peer.is_allowed,
    }
}

fn retransmissions(stream: &TcpStream) -> io::Result<u32> {
    // SAFETY: the struct holds only integers.
    let mut info: libc::tcp_info = unsafe { mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    let (fd, pointer) = (stream.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the pointer and size describe `info`, which outlives the call.
    match unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, pointer, &raw mut size) } {
        0 => Ok(info.tcpi_total_retrans),
        _ => Err(io::Error::last_os_error()),
    }
}
