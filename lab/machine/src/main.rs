//! `lab-helper`: the jobs that need a process of their own, in or beside a lab.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Parser;
use machine::state::State;
use machine::{cgroups, enter, guest, init, supervisor, sys};

fn main() -> Result<()> {
    Job::parse().run()
}

#[derive(Parser)]
enum Job {
    Supervise {
        name: String,
    },
    Init {
        name: String,
    },
    /// Runs a command in the lab's namespaces.
    Enter {
        name: String,
        #[arg(last = true, required = true)]
        argv: Vec<OsString>,
    },
    /// Runs a command in the lab's guest.
    EnterGuest {
        name: String,
        #[arg(last = true, required = true)]
        argv: Vec<String>,
    },
    GuestInit {
        name: String,
    },
    GuestAgent,
    SystemdGuestInit,
    /// Starts a command that outlives its caller, and prints its PID.
    Spawn {
        log: PathBuf,
        #[arg(long, allow_hyphen_values = true)]
        nice: i32,
        #[arg(long)]
        system_slice: bool,
        #[arg(last = true, required = true)]
        argv: Vec<OsString>,
    },
    /// Becomes a command, after noting its PID.
    Exec {
        pid_file: PathBuf,
        #[arg(last = true, required = true)]
        argv: Vec<OsString>,
    },
    /// Becomes a command that may use this many bytes of memory.
    Limit {
        bytes: u64,
        #[arg(last = true, required = true)]
        argv: Vec<OsString>,
    },
    /// Copies standard input to a file, which appears whole.
    Write {
        path: PathBuf,
        mode: u32,
    },
    Signal {
        pid: i32,
        signal: i32,
    },
    /// Ends a process, politely at first.
    Stop {
        pid: i32,
    },
}

impl Job {
    fn run(self) -> Result<()> {
        match self {
            Self::Supervise { name } => supervisor::supervise(&State::named(&name)),
            Self::Init { name } => init::run(&State::named(&name)),
            Self::Enter { name, argv } => enter::run(&State::named(&name), command(&argv)),
            Self::EnterGuest { name, argv } => guest::remote::stand_in(&State::named(&name), argv),
            Self::GuestInit { name } => guest::node::init(&State::named(&name)),
            Self::GuestAgent => guest::remote::agent(),
            Self::SystemdGuestInit => guest::systemd::init(),
            Self::Spawn {
                log,
                nice,
                system_slice,
                argv,
            } => {
                // SAFETY: this is the first thing that the process does.
                unsafe { sys::leave_caller() };
                let log = File::options().create(true).append(true).open(log)?;
                // Not every machine allows a negative value.
                let _ = rustix::process::setpriority_process(None, nice);
                if system_slice {
                    cgroups::join_system_slice()?;
                }
                let child = command(&argv)
                    .process_group(0)
                    .stdin(Stdio::null())
                    .stdout(log.try_clone()?)
                    .stderr(log)
                    .spawn()
                    .with_context(|| format!("cannot run {}", argv[0].display()))?;
                println!("{}", child.id());
                Ok(())
            }
            Self::Exec { pid_file, argv } => {
                tools::write(&pid_file, std::process::id().to_string())?;
                exec(&argv)
            }
            Self::Limit { bytes, argv } => cgroups::limit_memory(bytes).and_then(|()| exec(&argv)),
            Self::Write { path, mode } => {
                // Hidden, and not named like a configuration, so that nobody loads it.
                let draft = path.with_file_name(format!(".draft-{}", std::process::id()));
                tools::write(&draft, "")?;
                io::copy(&mut io::stdin(), &mut File::create(&draft)?)?;
                fs::set_permissions(&draft, Permissions::from_mode(mode))?;
                Ok(fs::rename(draft, path)?)
            }
            Self::Signal { pid, signal } => Ok(sys::kill(pid, signal)?),
            Self::Stop { pid } => Ok(sys::stop(pid)?),
        }
    }
}

fn command(argv: &[OsString]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    command
}

fn exec(argv: &[OsString]) -> Result<()> {
    Err(command(argv).exec()).with_context(|| format!("cannot run {}", argv[0].display()))
}
