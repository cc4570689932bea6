//! Every duration that the core goes by. None of them decides whether an address is trusted.

use std::time::Duration;

/// Pauses that grow with the wait, so that a quick answer is seen soon and a long wait costs little.
#[derive(Clone, Copy)]
pub struct Pauses {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Pauses {
    pub const fn between(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest }
    }

    const fn at_least(shortest: Duration) -> Self {
        Self::between(shortest, Duration::MAX)
    }

    /// The next pause, once so much time has been spent waiting.
    pub fn after(self, waited: Duration) -> Duration {
        (waited / 4).clamp(self.shortest, self.longest)
    }

    /// Like [`Self::after`], for a question whose answer is unlikely to change. Each pause is as
    /// long as all before it.
    pub fn after_steady(self, steady_for: Duration) -> Duration {
        steady_for.clamp(self.shortest, self.longest)
    }

    /// The next pause, after so many failures in a row.
    pub(crate) fn doubled(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures);
        self.shortest.saturating_mul(factor).min(self.longest)
    }
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

// Asking the runtime and the apiserver.

/// Between lists while a sandbox is open. Most runtimes confirm one only after its seal.
pub const LIST_WHILE_OPEN: Pauses = Pauses::at_least(ms(200));
/// The runtime answers for one sandbox far more cheaply than for all.
pub const LIST_ONE: Pauses = Pauses::at_least(ms(25));
pub const LIST_ALL: Pauses = Pauses::at_least(ms(60));
/// Between any two lists, even if a write waits for the second.
pub const BETWEEN_LISTS: Duration = ms(10);
pub const AFTER_FAILED_LIST: Duration = ms(250);
pub const BETWEEN_REBUILDS: Duration = ms(250);
/// Between rebuilds that a pod can cause.
pub const BETWEEN_PROVOKED_REBUILDS: Duration = secs(5);
/// A sandbox's set-up can include pulling the pause image.
pub const MAX_SET_UP: Duration = secs(600);
/// Between questions about a sandbox's first container. Pulling an image can take any time.
pub const FIND_APP: Pauses = Pauses::between(secs(1), secs(60));
/// The same while the probe watches the netns. It reports the app, unless that runs in a virtual machine.
pub const FIND_APP_BESIDE_PROBE: Pauses = Pauses::between(secs(15), secs(60));
/// Before reading a pod's version, to show that the watch is not behind. Kubelet's report usually comes sooner.
pub const READ_VERSION: Pauses = Pauses::between(ms(1500), secs(60));

// Waiting for a pod's second IP, so that one write carries both. Plugins assign the two about a
// millisecond apart, and up to 200 ms apart in a burst.

pub const OTHER_FAMILY_EXPECTED: Duration = secs(1);
pub const OTHER_FAMILY_LIKELY: Duration = ms(50);
pub const OTHER_FAMILY_UNLIKELY: Duration = ms(2);

// Writing.

/// Between writes to a pod that has used up its burst of writes, as in a fight with another writer.
pub const BETWEEN_WRITES_TO_POD: Duration = secs(1);
/// Annotations or a claim that have lasted this long were not undone in a fight.
pub const LASTING_WRITE: Duration = secs(600);
pub const RETRY_WRITE: Pauses = Pauses::between(ms(100), secs(10));
/// How long to wait for the runtime to list a sandbox that it was still starting when the daemon first saw the pod.
pub const UNSEEN_START: Duration = secs(20);
/// How long to wait for kubelet to report a sandbox's end. A throttled kubelet in a burst needs less.
pub const KUBELET_LAG: Duration = secs(30);
/// Kubelet must have seen the Node's new addresses before it is made to look at a pod again.
pub const NODE_SETTLING: Duration = ms(300);
/// From the repeat that leaves a claim with one keep until its renewal. The next comes after ten seconds.
pub const RENEWAL_DELAY: Duration = secs(5);
/// How long a renewal that is due waits for the runtime to show the sandbox as ready.
pub const PROOF_FOR_RENEWAL: Duration = secs(1);
/// Between searches for a receipt's IPs, while an unknown netns has them.
pub const SEARCH_AGAIN: Pauses = Pauses::between(ms(200), secs(30));
pub const SEARCH_RESULT_LIFE: Duration = secs(60);

// Trying the protections.

pub const TRY_KEEPING: Pauses = Pauses::between(secs(1), secs(60));
/// These are rare, since each node's denied trial is a line in the cluster's audit log.
pub const TRY_CONFINEMENT: Pauses = Pauses::between(secs(1), secs(300));
/// Just below the webhook's timeout. A rule that is absent fails a trial much sooner.
pub const SLOW_TRIAL: Duration = ms(900);
/// A slow trial and a second sign of trouble within this time mean that the webhook hangs.
pub const SAME_TROUBLE: Duration = secs(15);
/// How long claims stay withdrawn at least. It doubles while the trouble keeps coming back.
pub const WITHDRAWAL: Pauses = Pauses::between(secs(10), secs(300));
/// How long an erasure outweighs trials that pass, and a withdrawal counts towards the next.
pub const TROUBLE_REMEMBERED: Duration = secs(600);

// The gate.

/// A hold delays a reload of the CNI configuration, and that delays kubelet's check of the runtime.
pub const MAX_GATE_TIMEOUT: Duration = secs(20);
/// How long after the timeout the plugin still listens, so that a busy daemon can name the cause.
pub const PLUGIN_GRACE: Duration = ms(500);
pub const READ_ENGINE: Pauses = Pauses::between(ms(10), ms(200));
pub const AFTER_FAILED_ENGINE_READ: Duration = ms(500);
/// A new daemon reports no older sandbox as ungated, since a first install would report them all.
pub const OLDEST_UNGATED: Duration = secs(3600);
/// How long a pod that was refused, or got past the gate, is a problem of the node. It spans several
/// of kubelet's tries.
pub const FAILED_HOLD_REMEMBERED: Duration = secs(120);
/// How long a subscriber that the gate waits for may be away, as for a restart.
pub const SUBSCRIBER_GRACE: Duration = secs(20);
/// An entry in the CNI chain that has lasted this long was not undone on purpose.
pub const LASTING_ENTRY: Duration = secs(15);
/// Between tries to join a chain whose installer undoes the entry, in case its settings have changed.
pub const AFTER_LOST_FIGHT: Duration = secs(300);

// Waiting for a pod's peers.

/// How much longer a pod's author can make its hold.
pub const MAX_PEER_WAIT: Duration = secs(5);
/// Between attempts at one endpoint. TCP itself would try again only after a second.
pub const BETWEEN_DIALS: Duration = ms(50);
/// Between any two repeated attempts of the node, on average.
pub const BETWEEN_DIALS_OF_NODE: Duration = ms(1);
/// Most attempts end before the next but one.
pub const SHORT_DIAL: Duration = ms(80);
/// One attempt at a time has room for a distant node's answer. It ends before TCP would repeat it,
/// so none reaches the peer long after the hold.
pub const LONG_DIAL: Duration = ms(900);
/// A reading of a Service also serves pods that come this much later, so that a burst shares one.
pub const SERVICE_READING_LEAD: Duration = secs(3);
pub const SERVICE_READING_LIFE: Duration = secs(30);
pub const AFTER_FAILED_SERVICE_READ: Duration = ms(500);

// The record.

/// How long a sandbox's first line in the record waits for the verdict, as during an image pull. A
/// daemon that is killed may have written nothing of a younger sandbox.
pub const FIRST_RECORD_LINE: Duration = Duration::from_secs(10);
/// How often the record says that the daemon still watches, which dates its death on a quiet node.
pub const RECORD_HEARTBEAT: Duration = Duration::from_secs(600);
