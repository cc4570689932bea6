//! A lab that test processes share, one after another.

use std::io::{self, PipeReader, PipeWriter};
use std::process::Command;

use anyhow::Result;
use machine::state::State;
use machine::supervisor::take_down;

/// Holds the name of the lane's lab.
pub(super) const VARIABLE: &str = "LAB_LANE";

/// Even an idle lab costs CPU, so the first test that asks for [`Lab::shared`](super::Lab::shared)
/// starts it. It goes when the lane drops, or when this process ends and so closes the pipe.
pub struct Lane {
    state: State,
    pipe: (PipeReader, PipeWriter),
}

impl Lane {
    pub fn open() -> Result<Self> {
        Ok(Self {
            state: State::named(&super::new_name()),
            pipe: io::pipe()?,
        })
    }

    /// Has the test that `command` runs use this lane's lab.
    pub fn admit(&self, command: &mut Command) -> Result<()> {
        command.env(VARIABLE, &self.state.name);
        command.stdin(self.pipe.0.try_clone()?);
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Err(error) = take_down(&self.state) {
            eprintln!("cannot remove lab {}: {error:#}", self.state.name);
        }
    }
}
