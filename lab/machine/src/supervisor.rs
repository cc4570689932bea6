//! Creates a lab's namespaces and removes every trace of them afterwards.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};
use tools::{Architecture, build};

use crate::cgroups::{self, Cgroups};
use crate::options::Options;
use crate::state::State;
use crate::sys;
use crate::wait::wait_until;

/// What the owner can write to the supervisor's pipe.
const DETACH: u8 = b'd';
const CUT_POWER: u8 = b'p';

/// Who holds the other end of the supervisor's pipe, and so decides when the lab goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    ThisProcess,
    /// The process at the other end of this one's standard input.
    Caller,
}

/// The owner's end of a supervisor. Dropping it removes the lab.
pub struct Supervisor(Option<Child>);

impl Supervisor {
    /// Returns once the lab's mounts and network are set up.
    pub fn start(state: &State, options: &Options, owner: Owner) -> Result<Self> {
        let supervisor = Self::spawn(state, options, owner)?;
        await_namespaces(state)?;
        Ok(supervisor)
    }

    /// Kills every process of the lab, and returns once it has new namespaces over its old files.
    pub fn cut_power(&self, state: &State) -> Result<()> {
        fs::remove_file(state.path("ready"))?;
        self.order(CUT_POWER)?;
        await_namespaces(state)
    }

    fn spawn(state: &State, options: &Options, owner: Owner) -> Result<Self> {
        let helper = build::lab_helper(Architecture::HOST)?;
        // Until its supervisor is noted, a new lab looks like an abandoned one.
        let _lock = tools::lock("/run/lock/podip-lab".as_ref())?;
        for abandoned in State::all()?
            .iter()
            .filter(|lab| lab.process("supervisor").is_none())
        {
            remove(abandoned)?;
        }
        let name = &state.name;
        fs::create_dir(&state.dir).with_context(|| {
            format!(
                "cannot create lab {name:?}; if it is up, run `cargo xtask lab --name {name} down`"
            )
        })?;
        tools::write(&state.path("options.json"), serde_json::to_vec(options)?)?;
        fs::hard_link(&helper, state.helper_path())
            .or_else(|_| fs::copy(&helper, state.helper_path()).map(drop))?;
        fs::create_dir(state.path("logs"))?;
        let mut command = Command::new(state.helper_path());
        if cgroups::belong_to_systemd() {
            // It becomes the helper, and systemd removes the scope once that is empty.
            command = Command::new("systemd-run");
            command
                .args(["--scope", "--quiet", "--collect", "--property=Delegate=yes"])
                .arg(state.helper_path());
        }
        let child = command
            .args(["supervise", name])
            .current_dir("/")
            .stdin(match owner {
                Owner::ThisProcess => Stdio::piped(),
                Owner::Caller => Stdio::inherit(),
            })
            .stdout(Stdio::null())
            .stderr(File::create(state.log("init"))?)
            .spawn()?;
        state.note_process("supervisor", child.id() as i32)?;
        Ok(Self((owner == Owner::ThisProcess).then_some(child)))
    }

    /// Leaves the lab running until [`take_down`].
    pub fn detach(mut self) -> Result<()> {
        self.order(DETACH)?;
        self.0 = None;
        Ok(())
    }

    fn order(&self, order: u8) -> Result<()> {
        let pipe = self.0.as_ref().and_then(|child| child.stdin.as_ref());
        Ok(pipe
            .context("another process owns the lab")?
            .write_all(&[order])?)
    }
}

fn await_namespaces(state: &State) -> Result<()> {
    let ready = || state.path("ready").exists() && state.process("init").is_some();
    let failure = || fs::read_to_string(state.log("init")).unwrap_or_default();
    wait_until("the lab's namespaces", || {
        Ok(ready() || !failure().is_empty())
    })?;
    ensure!(ready(), "the lab did not start: {}", failure());
    Ok(())
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            // Closes the pipe first.
            let _ = child.wait();
        }
    }
}

pub fn take_down(state: &State) -> Result<()> {
    if !state.exists() {
        return Ok(());
    }
    if let Some(supervisor) = state.process("supervisor") {
        sys::kill(supervisor, libc::SIGTERM)?;
        wait_until("the lab to go", || {
            Ok(state.process("supervisor").is_none())
        })?;
    }
    // The supervisor's note goes with the folder, a moment before the rest of it.
    wait_until("the lab's folder to go", || remove(state).map(|()| true))
}

pub fn supervise(state: &State) -> Result<()> {
    // SAFETY: this is the first thing that the process does.
    unsafe { sys::leave_caller() };
    let signals = sys::termination_signals()?;
    let (signalled, mut owner) = (signals.get_read().as_fd(), io::stdin());

    // The owner reads a failure from the log, so the lab stays until the pipe closes.
    let logged = |init: Result<Child>| init.inspect_err(|error| eprintln!("{error:#}")).ok();
    let mut init = logged(Cgroups::create(state).and_then(|_| start_init(state)));
    let mut order = [0];
    while sys::first_readable(&[signalled, owner.as_fd()], None)? == Some(1)
        && owner.read_exact(&mut order).is_ok()
    {
        if order == [DETACH] {
            sys::first_readable(&[signalled], None)?;
            break;
        }
        end(init)?;
        init = logged(restart_init(state));
    }
    end(init)?;
    remove(state)
}

/// With its PID 1 a namespace loses all processes, and with them go its mounts and links.
fn end(init: Option<Child>) -> Result<()> {
    if let Some(mut init) = init {
        init.kill()?;
        init.wait()?;
    }
    Ok(())
}

fn restart_init(state: &State) -> Result<Child> {
    let cgroups = Cgroups::of(state)?;
    cgroups.remove()?;
    cgroups.make()?;
    // Only a process whose children would be in its own PID namespace can create another.
    let own = sys::pidfd(std::process::id() as i32)?;
    move_into_thread_name_spaces(own.as_fd(), ThreadNameSpaceType::PROCESS_ID)?;
    start_init(state)
}

fn start_init(state: &State) -> Result<Child> {
    sys::unshare(ThreadNameSpaceType::PROCESS_ID).context("cannot create a PID namespace")?;
    let mut init = state.helper("init");
    init.arg(&state.name).stdin(Stdio::null());
    // SAFETY: the closure makes one system call and does not allocate.
    let init = unsafe { init.pre_exec(sys::die_with_parent) }.spawn()?;
    state.note_process("init", init.id() as i32)?;
    Ok(init)
}

fn remove(state: &State) -> Result<()> {
    if let Ok(cgroups) = Cgroups::of(state) {
        cgroups.remove()?;
    }
    match fs::remove_dir_all(&state.dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
