//! The running kernel's struct offsets, for the probes.

use observer_common::Offsets;

use super::btf::{Btf, Member};

#[derive(Clone, Debug, thiserror::Error)]
#[error("the kernel's BTF has no {structure}.{path} of the expected size")]
pub struct MissingMember {
    structure: &'static str,
    path: &'static str,
}

/// `pt_regs` is part of each architecture's ABI: rdi, rsi, rdx and rax, or x0 to x2 and x0.
#[cfg(target_arch = "x86_64")]
const REGISTERS: ([u32; 3], u32) = ([112, 104, 96], 80);
#[cfg(target_arch = "aarch64")]
const REGISTERS: ([u32; 3], u32) = ([0, 8, 16], 0);
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("podip-observer supports x86-64 and arm64");

const POINTER: u32 = 8;

/// The inner result says whether the IPv6 offsets were found. They may be missing if IPv6 is a
/// module.
pub fn read(btf: &Btf) -> Result<(Offsets, Result<(), MissingMember>), MissingMember> {
    let member = |structure, path| {
        btf.member(structure, path)
            .ok_or(MissingMember { structure, path })
    };
    let at = |structure, path, expected| match member(structure, path)? {
        Member { offset, size } if size == expected => Ok(offset),
        _ => Err(MissingMember { structure, path }),
    };
    let mut ipv6 = Ok(());
    let mut optional =
        |found: Result<u32, _>| found.map_err(|missing| ipv6 = Err(missing)).unwrap_or(0);
    let numbers = member("pid", "numbers")?;
    let offsets = Offsets {
        argument_registers: REGISTERS.0,
        return_register: REGISTERS.1,

        task_real_parent: at("task_struct", "real_parent", POINTER)?,
        task_group_leader: at("task_struct", "group_leader", POINTER)?,
        task_thread_pid: at("task_struct", "thread_pid", POINTER)?,
        task_start_time: at("task_struct", "start_time", 8)?,
        // These counters have 32 or 64 bits. The probe reads the lower 32.
        task_self_exec_id: member("task_struct", "self_exec_id")?.offset,
        task_parent_exec_id: member("task_struct", "parent_exec_id")?.offset,
        task_mm: at("task_struct", "mm", POINTER)?,
        task_nsproxy: at("task_struct", "nsproxy", POINTER)?,
        nsproxy_net: at("nsproxy", "net_ns", POINTER)?,
        nsproxy_mounts: at("nsproxy", "mnt_ns", POINTER)?,
        mount_namespace_inode: at("mnt_namespace", "ns.inum", 4)?,
        mm_env_start: at("mm_struct", "env_start", POINTER)?,
        mm_env_end: at("mm_struct", "env_end", POINTER)?,

        pid_level: at("pid", "level", 4)?,
        pid_numbers: numbers.offset,
        upid_size: numbers.size,
        upid_nr: at("upid", "nr", 4)?,
        upid_ns: at("upid", "ns", POINTER)?,
        pid_namespace_inode: at("pid_namespace", "ns.inum", 4)?,

        net_inode: at("net", "ns.inum", 4)?,
        device_net: at("net_device", "nd_net.net", POINTER)?,
        device_name: at("net_device", "name", 1)?,

        ifaddr4_device: at("in_ifaddr", "ifa_dev", POINTER)?,
        ifaddr4_address: at("in_ifaddr", "ifa_local", 4)?,
        ifaddr4_prefix_length: at("in_ifaddr", "ifa_prefixlen", 1)?,
        ifaddr4_scope: at("in_ifaddr", "ifa_scope", 1)?,
        in_device_device: at("in_device", "dev", POINTER)?,

        ifaddr6_device: optional(at("inet6_ifaddr", "idev", POINTER)),
        ifaddr6_address: optional(at("inet6_ifaddr", "addr", 16)),
        ifaddr6_prefix_length: optional(at("inet6_ifaddr", "prefix_len", 4)),
        ifaddr6_flags: optional(at("inet6_ifaddr", "flags", 4)),
        inet6_dev_device: optional(at("inet6_dev", "dev", POINTER)),
    };
    Ok((offsets, ipv6))
}
