//! The ring buffer, and the counters that account for every event.

use aya_ebpf::{
    btf_maps::{Array, RingBuf},
    helpers::bpf_ktime_get_ns,
    macros::btf_map,
};
use observer_common::{Counters, Header};

use crate::kernel::load;

/// The daemon sets the size.
#[btf_map(name = "podip_events")]
static EVENTS: RingBuf<Header, 4096> = RingBuf::new();

#[btf_map(name = "podip_counters")]
static COUNTERS: Array<Counters, 1> = Array::new();

macro_rules! count {
    ($field:ident) => {
        if let Some(counters) = COUNTERS.get_ptr_mut(0) {
            // SAFETY: the pointer is into a live map value. This form of atomic add returns
            // nothing, which is the only one that kernels before 5.12 accept.
            unsafe {
                core::arch::asm!(
                    "lock *(u64 *)({counter} + 0) += {one}",
                    counter = in(reg) &raw mut (*counters).$field,
                    one = in(reg) 1u64,
                );
            }
        }
    };
}

#[inline(always)]
pub fn header(kind: u32, netns: u32) -> Header {
    // SAFETY: the helper takes no arguments.
    let time_ns = unsafe { bpf_ktime_get_ns() };
    Header {
        time_ns,
        kind,
        netns,
    }
}

#[inline(always)]
pub fn send<T: ?Sized>(event: &T) {
    if EVENTS.output_untyped::<T>(event, 0).is_ok() {
        count!(events);
    } else {
        count!(ring_drops);
    }
}

#[inline(always)]
pub fn count_truncated() {
    count!(truncated_execs);
}

#[inline(always)]
pub fn count_muted() {
    count!(muted_events);
}

#[inline(always)]
pub fn count_cni_call() {
    count!(cni_calls);
}

#[inline(always)]
pub fn cni_calls() -> Option<u64> {
    Some(load(&COUNTERS.get(0)?.cni_calls))
}

#[inline(always)]
pub fn count_failure(outcome: Option<()>) {
    if outcome.is_none() {
        count!(read_errors);
    }
}
