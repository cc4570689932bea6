//! The core's time, read from `CLOCK_MONOTONIC`, and its relation to the wall clock.

use std::time::SystemTime;

use observer_core::Time;
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Time {
    Time(nanos(ClockId::Monotonic))
}

pub fn from_unix_nanos(nanos: i64) -> Time {
    Time(nanos.saturating_sub(boot_in_unix_nanos()))
}

pub fn to_wall_clock(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + (Time(time.0.saturating_add(boot_in_unix_nanos())) - Time(0))
}

fn boot_in_unix_nanos() -> i64 {
    nanos(ClockId::Realtime) - nanos(ClockId::Monotonic)
}

fn nanos(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}
