//! What the probes and the daemon must agree on: ring events, map values and kernel offsets.
#![no_std]

use bytemuck::{Pod, Zeroable};

/// Values of [`Header::kind`].
pub mod kind {
    pub const NETNS_CREATED: u32 = 1;
    pub const NETNS_GONE: u32 = 2;
    pub const ADDRESS_ADDED: u32 = 3;
    pub const ADDRESS_REMOVED: u32 = 4;
    pub const DAD_COMPLETED: u32 = 5;
    pub const DAD_FAILED: u32 = 6;
    /// The header is followed by NUL-terminated `CNI_*` variables.
    pub const CNI_EXEC: u32 = 7;
    /// A child of the runtime whose environment could not be read whole. Only the header is sent.
    pub const CNI_EXEC_TRUNCATED: u32 = 8;
    /// A program started in a netns, from a mount namespace other than the runtime's. After each
    /// CNI call, only the first program of up to four mount namespaces is reported for each netns.
    /// It is also sent for a netns that exceeds the rate limit on address events before any program
    /// has started.
    pub const EXEC: u32 = 9;
}

/// Starts every ring event, and is the whole of a netns event.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub kind: u32,
    /// The netns inode; 0 in CNI events.
    pub netns: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AddressEvent {
    pub header: Header,
    /// Network order. IPv4 uses the first four bytes.
    pub address: [u8; 16],
    pub interface: [u8; 16],
    /// `IFA_F_*`; IPv6 only.
    pub flags: u32,
    /// 4 or 6.
    pub version: u8,
    pub prefix_length: u8,
    /// `RT_SCOPE_*`; IPv4 only.
    pub scope: u8,
    pub padding: u8,
}

/// The rate limit for one netns. A CNI plugin causes about ten address events in all.
pub const ADDRESS_EVENTS_PER_SECOND: u64 = 64;

/// The longest `CNI_*` variable, with its NUL.
pub const MAX_VARIABLE: usize = 2048;
/// The most that an exec event's variables take together.
pub const MAX_VARIABLES: usize = 4096;

/// The one value of `podip_counters`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    /// Events put in the ring.
    pub events: u64,
    /// Events that found the ring full.
    pub ring_drops: u64,
    pub truncated_execs: u64,
    /// Events given up because kernel memory could not be read.
    pub read_errors: u64,
    pub cni_calls: u64,
    /// Address events dropped because their netns exceeded the rate limit.
    pub muted_events: u64,
}

/// The one value of `podip_runtime`: the container runtime, whose children's CNI calls are
/// reported.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Runtime {
    /// A time at which the runtime had this PID, on `CLOCK_MONOTONIC`. A process that started later
    /// has reused the PID.
    pub alive_at_ns: u64,
    /// Inode of the daemon's PID namespace.
    pub pid_namespace: u32,
    /// The runtime's PID in that namespace. With 0, no CNI call is reported.
    pub pid: u32,
    /// Inode of the daemon's netns. That is the node's, so its programs seal nothing.
    pub node_netns: u32,
    pub padding: u32,
}

/// Byte offsets in the running kernel, set before the probes load, since rustc emits no CO-RE.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    /// Where `pt_regs` keeps the first three arguments. With these, one object serves every CPU.
    pub argument_registers: [u32; 3],
    pub return_register: u32,

    pub task_real_parent: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_time: u32,
    pub task_self_exec_id: u32,
    pub task_parent_exec_id: u32,
    pub task_mm: u32,
    pub task_nsproxy: u32,
    pub nsproxy_net: u32,
    pub nsproxy_mounts: u32,
    pub mount_namespace_inode: u32,
    pub mm_env_start: u32,
    pub mm_env_end: u32,

    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_nr: u32,
    pub upid_ns: u32,
    pub pid_namespace_inode: u32,

    pub net_inode: u32,
    pub device_net: u32,
    pub device_name: u32,

    pub ifaddr4_device: u32,
    pub ifaddr4_address: u32,
    pub ifaddr4_prefix_length: u32,
    pub ifaddr4_scope: u32,
    pub in_device_device: u32,

    pub ifaddr6_device: u32,
    pub ifaddr6_address: u32,
    pub ifaddr6_prefix_length: u32,
    pub ifaddr6_flags: u32,
    pub inet6_dev_device: u32,
}
