//! Reading kernel structs at the offsets that the daemon took from BTF.

use aya_ebpf::helpers::{bpf_probe_read_kernel, generated::bpf_get_current_task};
use observer_common::Offsets;

#[unsafe(no_mangle)]
// SAFETY: `Offsets` is only integers.
pub static OFFSETS: Offsets = unsafe { core::mem::zeroed() };

macro_rules! offset {
    ($($field:tt)+) => {
        $crate::kernel::load(&$crate::kernel::OFFSETS.$($field)+)
    };
}
pub(crate) use offset;

/// A read that the compiler may neither fold nor reuse.
#[inline(always)]
pub fn load<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(place) }
}

/// An address in kernel memory.
#[derive(Clone, Copy, PartialEq)]
pub struct Pointer(pub u64);

impl Pointer {
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: the helper takes no arguments and only returns an address.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn at(self, offset: u32) -> Self {
        Self(self.0 + u64::from(offset))
    }

    #[inline(always)]
    pub fn read<T: Plain>(self, offset: u32) -> Option<T> {
        // SAFETY: the helper fails on a bad address, and any bytes are a valid `Plain`.
        unsafe { bpf_probe_read_kernel(self.at(offset).0 as *const T) }.ok()
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Option<Self> {
        self.read(offset).map(Self)
    }
}

/// Types for which every bit pattern is a value.
pub trait Plain {}
impl Plain for u8 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl<const N: usize> Plain for [u8; N] {}
