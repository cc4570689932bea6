//! What was decided, and why. The doc comments are the messages.

use std::{net::IpAddr, sync::Arc, time::Duration};

use displaydoc::Display;

use crate::{
    Awaited, GateOutcome, Ips, Loss, Outcome, Part, PeerReport, PodName, Protection, Rebuild,
    RecordEvent, SandboxId, Source, Time, Verdict,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Time,
    pub pod: Option<PodName>,
    pub sandbox: Option<SandboxId>,
    pub note: Note,
}

#[derive(Clone, Debug, Display, PartialEq)]
pub enum Note {
    /// the runtime executed CNI ADD
    Opened,
    /// the kernel shows [{0}] on the primary interface
    Assigned(Ips),
    /// sealed: {0}
    Sealed(Seal),
    /// {0} was seen only after the seal, so it counts only if the runtime reports it
    AddedAfterSeal(IpAddr),
    /// {0} failed duplicate address detection
    FailedDad(IpAddr),
    /// the netns cannot be read
    Unreadable,
    /// the CNI chain asks the gate, which is to wait for: {0}
    Called(Arc<str>),
    /// the gate waits for {0}
    Waiting(Awaited),
    /// its IP is in force, and the gate goes on to wait for its peers
    AwaitingPeers,
    /// it names peers, but --gate-await-peers is off
    PeersIgnored,
    /// {0}
    Peer(Arc<PeerReport>),
    /// not all peers were reached: {0}
    PeersNotReached(Arc<str>),
    /// at the gate for {held:.1?}: {outcome}
    Released {
        outcome: GateOutcome,
        held: Duration,
    },
    /// the runtime reports [{0}]
    Confirmed(Ips),
    /// the kernel and the runtime disagree on who has these IPs
    RuntimeDisagrees { kernel: Ips, cri: Ips },
    /// two pods have one IP; the socket gives it to the later one, and each status keeps it
    Shared { ip: IpAddr, other: PodName },
    /// ended: {0}
    Ended(End),
    /// on the socket
    Announced { source: Source, after: Duration },

    /// not written: {0}
    NotWritten(Blocker),
    /// a write was sent
    Sent,
    /// the write {0}
    Answered(Outcome),
    /// published [{ips}]
    Published { ips: Ips, after: Option<Duration> },
    /// kubelet published the IPs
    PublishedByKubelet { after: Duration },
    /// the IP was erased from the status
    Erased,
    /// renewed the claim, as kubelet has yet to report the IPs
    Renewed,
    /// withdrew the claim, so that kubelet does not wait for the webhook
    Withdrawn,
    /// took back the IPs of an ended sandbox
    Retracted,
    /// a Calico or AWS annotation disagrees with the pod's sandbox; leaving it alone
    KeyDisagrees { own: Ips },
    /// {0}
    Judged(Verdict),

    /// lost kernel events; rebuilding from the runtime
    Lost { stage: Loss, count: u64 },
    /// rebuilding from the runtime and the kernel
    Rebuilding(Rebuild),
    /// {0}
    Protection(Protection),
    /// the problem with {part:?} has changed
    Problem { part: Part, text: Option<Arc<str>> },
    /// ready
    Ready { sandboxes: u32 },
    /// line {sequence} of the record
    Recorded { sequence: u64, event: RecordEvent },
}

/// Why a sandbox's addresses no longer count.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Seal {
    /// a program started in its netns
    Exec,
    /// kernel events were lost, and the seal may be among them
    Gap,
    /// its netns path leads to no netns here
    NoNetns,
    /// its CNI ADD was not seen
    Unseen,
    /// the CNI chain has told the gate its result
    Reported,
    /// the connection to the runtime was lost
    RuntimeGone,
    /// an early IP of a pod like it has been wrong
    Misleading,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum End {
    /// the runtime executed CNI DEL
    Del,
    /// its netns is gone
    NetnsGone,
    /// the runtime no longer lists it
    Removed,
    /// its pod has a newer sandbox
    Superseded,
    /// it is not ready, and has no network left
    TornDown,
    /// the runtime has not confirmed it in ten minutes
    Expired,
}

/// Why a pod is not written to, for now or for good.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Blocker {
    /// --publish is none
    ObserveOnly,
    /// the pod or its namespace has opted out
    OptedOut,
    /// --write-after is set-up, and the CNI chain has not finished
    SetUp,
    /// an earlier sandbox of the pod failed, so this one must be confirmed first
    EarlierFailure,
    /// the node's primary IP family is not known yet
    UnknownOrder,
    /// an IP of the other family is expected
    OtherFamily,
    /// the end of a confirmed sandbox is kubelet's to report
    LeftToKubelet,
    /// the runtime must first say which sandboxes the pod has
    Listing,
    /// the runtime has yet to report on a sandbox of the pod
    Report,
    /// the receipt names an unknown sandbox, so its IPs are being looked for
    Search(Ips),
    /// an unknown netns has the receipt's IPs, so its sandbox may still be starting
    StillStarting,
    /// the status disagrees with the pod's sandbox; leaving it alone
    StatusDisagrees { status: Vec<String>, own: Ips },
    /// kubelet must first see the node's new addresses
    NodeSettling,
    /// another program keeps undoing the daemon's annotations or condition on this pod, so they are no longer put back; have it ignore those that start with podip-observer/, and Calico's or AWS's
    Undone,
    /// the netns cannot be read, so the IPv6 address may have failed duplicate address detection
    Unreadable,
    /// the claim's renewal can wait, and kubelet may yet spare it
    RenewalNotDue,
    /// the watch has yet to show the last write
    Watch,
    /// the pod's last writes failed, or were too many
    PodBackoff,
    /// the node's write limit is reached, or the apiserver asked for a pause
    NodeBackoff,
}
