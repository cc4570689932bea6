//! The probes. They copy facts into the ring and decide nothing.
//!
//! Each kernel hook has an fentry (`podip_f_*`) and a kprobe (`podip_k_*`) entry point with one
//! shared body. Names stay within the 15 characters that bpftool shows.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod exec;
mod flood;
mod kernel;
mod network;
mod ring;
mod runtime;
mod seal;

use aya_ebpf::{
    EbpfContext,
    macros::{fentry, fexit, kprobe, kretprobe, raw_tracepoint},
    programs::{FEntryContext, FExitContext, ProbeContext, RawTracePointContext, RetProbeContext},
};
use observer_common::kind;

use crate::kernel::{Pointer, offset};

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn podip_exec(ctx: RawTracePointContext) -> i32 {
    ring::count_failure(exec::executed(&ctx));
    0
}

#[fexit(function = "copy_net_ns")]
pub fn podip_f_ns_new(ctx: FExitContext) -> u32 {
    // The return value follows the three arguments.
    ring::count_failure(network::netns_copied(&ctx, Pointer(ctx.arg(3))));
    0
}

#[kretprobe]
pub fn podip_k_ns_new(ctx: RetProbeContext) -> u32 {
    let net = registers(&ctx).follow(offset!(return_register));
    ring::count_failure(net.and_then(|net| network::netns_copied(&ctx, net)));
    0
}

/// Defines both entry points of a hook, given the positions of the arguments that it needs.
macro_rules! hook {
    ($fentry:ident, $kprobe:ident, |$ctx:ident, $($name:ident = $position:literal),+| $body:expr) => {
        #[fentry]
        pub fn $fentry($ctx: FEntryContext) -> u32 {
            $(let $name: u64 = $ctx.arg($position);)+
            ring::count_failure($body);
            0
        }

        #[kprobe]
        pub fn $kprobe($ctx: ProbeContext) -> u32 {
            $(let Some($name) = registers(&$ctx).read::<u64>(offset!(argument_registers[$position]))
            else {
                ring::count_failure(None);
                return 0;
            };)+
            ring::count_failure($body);
            0
        }
    };
}

hook!(podip_f_ns_gone, podip_k_ns_gone, |ctx, net = 0| {
    network::netns_gone(&ctx, Pointer(net))
});
hook!(podip_f_addr4, podip_k_addr4, |ctx, event = 1, ifaddr = 2| {
    network::notified(event, |kind| network::ipv4(kind, Pointer(ifaddr)))
});
hook!(podip_f_addr6, podip_k_addr6, |ctx, event = 0, ifaddr = 1| {
    network::notified(event, |kind| network::ipv6(kind, Pointer(ifaddr)))
});
hook!(podip_f_dad_ok, podip_k_dad_ok, |ctx, ifaddr = 0| {
    network::ipv6(kind::DAD_COMPLETED, Pointer(ifaddr))
});
hook!(podip_f_dad_end, podip_k_dad_end, |ctx, ifaddr = 0, failed = 1| {
    network::dad_stopped(Pointer(ifaddr), failed as u32 != 0)
});

fn registers(ctx: &impl EbpfContext) -> Pointer {
    Pointer(ctx.as_ptr() as u64)
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that can get here.
    loop {}
}
