//! One sandbox, as five parts that know nothing of each other.
//!
//! | Part | What it knows |
//! |---|---|
//! | [`Addresses`] | Which IPs the sandbox has, and on whose word. The safety argument is there. |
//! | [`SetUp`] | What was seen of its CNI ADD and of its first programs. |
//! | [`NetnsState`] | Where its netns is, and whether that is being read. |
//! | [`RuntimeState`] | Whether the runtime lists it, and what it has reported. |
//! | [`Veth`] | The node's end of its veth. |
//!
//! `from_kernel` and `from_runtime` apply each input to the parts that it concerns.

mod addresses;
mod from_kernel;
mod from_runtime;
mod netns;
mod request;
mod runtime;
mod set_up;
mod veth;

pub use self::netns::NetlinkQueue;
use self::{
    addresses::Addresses, netns::NetnsState, runtime::RuntimeState, set_up::SetUp, veth::Veth,
};
use crate::{
    CniAdd, Effect, Ips, Note, PodRef, SandboxId, Seal, Settings, Time, step::Step, timers,
};

pub struct Sandbox {
    id: SandboxId,
    pod: PodRef,
    /// Orders the sandboxes of one pod. Once the runtime lists the sandbox, this is the creation
    /// time from that list.
    created_at: Time,
    addresses: Addresses,
    set_up: SetUp,
    netns: NetnsState,
    runtime: RuntimeState,
    veth: Veth,
}

impl Sandbox {
    /// A sandbox whose CNI ADD has just begun.
    pub fn opened(add: CniAdd) -> Self {
        Self {
            addresses: Addresses::open(),
            set_up: SetUp::began_at(add.at),
            netns: NetnsState::at(add.netns_path, add.netns),
            ..Self::unseen(add.sandbox, add.pod, add.at)
        }
    }

    /// A sandbox whose CNI ADD was missed. It starts sealed, since code of the pod may have run.
    pub fn unseen(id: SandboxId, pod: PodRef, created_at: Time) -> Self {
        Self {
            id,
            pod,
            created_at,
            addresses: Addresses::sealed(Seal::Unseen),
            set_up: SetUp::default(),
            netns: NetnsState::default(),
            runtime: RuntimeState::default(),
            veth: Veth::default(),
        }
    }

    pub fn id(&self) -> &SandboxId {
        &self.id
    }

    pub fn pod(&self) -> &PodRef {
        &self.pod
    }

    pub fn created_at(&self) -> Time {
        self.created_at
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub fn set_up(&self) -> &SetUp {
        &self.set_up
    }

    pub fn netns(&self) -> &NetnsState {
        &self.netns
    }

    pub fn runtime(&self) -> &RuntimeState {
        &self.runtime
    }

    pub fn veth(&self) -> &Veth {
        &self.veth
    }

    /// The IPs that the pod has through this sandbox, even if another sandbox has them too.
    pub fn ips(&self) -> Ips {
        self.addresses.usable()
    }

    pub fn is_open(&self) -> bool {
        self.addresses.is_open()
    }

    /// Whether a restarted daemon that finds no receipt for this sandbox would report that it
    /// started without being held at the gate.
    pub fn would_be_reported_ungated(&self, settings: &Settings, now: Time) -> bool {
        settings.gate.is_some()
            && settings.targets.writes()
            && self.is_confirmed()
            && now - self.created_at() < timers::OLDEST_UNGATED
    }

    pub fn is_confirmed(&self) -> bool {
        self.addresses.is_confirmed()
    }

    pub fn is_stopped(&self) -> bool {
        self.runtime.is_stopped()
    }

    pub fn is_ready(&self) -> bool {
        self.is_confirmed() && !self.is_stopped()
    }

    /// Whether every CNI plugin except the gate has succeeded.
    pub fn is_set_up(&self) -> bool {
        self.is_confirmed() || self.set_up.has_checked_result()
    }

    pub fn is_host_network(&self) -> bool {
        self.is_confirmed() && self.addresses.assigned().is_empty()
    }

    /// Whether the runtime lists the sandbox, but an inspection or a reading of its netns has yet
    /// to show which IPs it has.
    pub fn awaits_details(&self) -> bool {
        (self.runtime.is_listed() && !self.is_confirmed())
            || (self.is_stopped() && self.netns.is_being_read())
    }

    pub fn delays_readiness(&self) -> bool {
        self.runtime.expects_report()
            || (!self.is_confirmed() && self.runtime.has_failed_with_tries_left())
    }

    pub fn note(&self, note: Note, step: &mut Step) {
        step.note(Some(&self.pod.name), Some(&self.id), note);
    }

    pub fn seal(&mut self, cause: Seal, step: &mut Step) {
        if self.is_open() {
            self.addresses.seal(cause);
            self.note(Note::Sealed(cause), step);
        }
    }

    pub fn read_netns(&mut self, step: &mut Step) {
        if let Some(netns_path) = self.netns.begin_reading() {
            let sandbox = self.id.clone();
            step.effects.push(Effect::Read {
                sandbox,
                netns_path,
            });
        }
    }

    pub fn find_veth(&mut self, step: &mut Step) {
        if let (Some(path), Some(netns)) = (self.netns.path(), self.netns.ids())
            && self.veth.begin_lookup()
        {
            step.effects.push(Effect::FindHostLink {
                sandbox: self.id.clone(),
                netns_path: path.clone(),
                netns,
            });
        }
    }

    /// Applies the change, and journals the IPs if they differ afterwards.
    fn change_addresses(&mut self, step: &mut Step, change: impl FnOnce(&mut Addresses)) {
        let before = self.addresses.assigned();
        change(&mut self.addresses);
        let after = self.addresses.assigned();
        if after != before {
            self.note(Note::Assigned(after), step);
        }
    }
}
