//! The system's allocator, with a count of the bytes that each thread has allocated.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

/// About what the allocator adds to each block.
const OVERHEAD: isize = 24;

#[global_allocator]
static ALLOCATOR: Tallying = Tallying;

thread_local! {
    static TALLY: Cell<isize> = const { Cell::new(0) };
}

struct Tallying;

fn add(bytes: isize) {
    TALLY.set(TALLY.get().wrapping_add(bytes));
}

fn cost(layout: Layout) -> isize {
    layout.size().cast_signed().saturating_add(OVERHEAD)
}

// SAFETY: every call goes to `System` unchanged. The tally has no destructor and allocates nothing.
unsafe impl GlobalAlloc for Tallying {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add(cost(layout));
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        add(cost(layout));
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        add(size.cast_signed() - layout.size().cast_signed());
        // SAFETY: as above, and the block came from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        add(-cost(layout));
        // SAFETY: as above, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Measures the memory that code on one thread holds, for libraries that do not report it.
pub struct Baseline(isize);

impl Baseline {
    pub fn now() -> Self {
        Self(TALLY.get())
    }

    /// What this thread has allocated since the baseline, less what it has freed.
    pub fn growth(&self) -> usize {
        TALLY.get().wrapping_sub(self.0).try_into().unwrap_or(0)
    }
}
