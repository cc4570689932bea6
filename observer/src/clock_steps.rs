//! Notices when the wall clock is set. The runtime's times from before that convert wrongly.

use std::{
    io,
    os::fd::OwnedFd,
    sync::{Mutex, PoisonError},
};

use observer_core::Time;
use rustix::{
    io::Errno,
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};

use crate::clock;

pub struct ClockSteps {
    /// It never expires. The kernel cancels it at each step of the clock, but not for gradual corrections.
    timer: OwnedFd,
    noticed_at: Mutex<Option<Time>>,
}

impl ClockSteps {
    pub fn watch() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
        let never = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec {
                tv_sec: i64::MAX,
                tv_nsec: 0,
            },
        };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        timerfd_settime(&timer, flags, &never)?;
        Ok(Self {
            timer,
            noticed_at: Mutex::default(),
        })
    }

    /// Looks for a new step, and returns when the latest one was noticed.
    pub fn check(&self) -> Option<Time> {
        let mut noticed_at = self
            .noticed_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if rustix::io::read(&self.timer, &mut [0; 8]) == Err(Errno::CANCELED) {
            *noticed_at = Some(clock::now());
        }
        *noticed_at
    }
}
