//! Runs commands in the guest: an agent inside, and a stand-in for each command outside.
//!
//! They speak in frames of one kind byte, a 32-bit length and that many bytes.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio, exit};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, kill_process_group};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};
use serde::{Deserialize, Serialize};

use crate::options::{GATEWAY_IP, NODE_IPV4};
use crate::state::State;
use crate::sys;
use crate::wait::{unpoisoned, wait_within};

pub const PORT: u16 = 7000;

const START: u8 = b'r';
const SIGNAL: u8 = b's';
const EXIT: u8 = b'x';
/// An empty frame of these three means the end of the stream.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;

#[derive(Serialize, Deserialize)]
struct Request {
    argv: Vec<String>,
    env: Vec<(String, String)>,
    folder: PathBuf,
}

#[derive(Clone)]
struct Sender(Arc<Mutex<TcpStream>>);

impl Sender {
    fn new(stream: &TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(Arc::new(stream.try_clone()?.into())))
    }

    fn send(&self, kind: u8, data: &[u8]) -> io::Result<()> {
        let frame = [&[kind][..], &(data.len() as u32).to_be_bytes(), data].concat();
        unpoisoned(&self.0).write_all(&frame)
    }

    fn pump(&self, kind: u8, mut source: impl Read + Send + 'static) -> thread::JoinHandle<()> {
        let sender = self.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let length = match source.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    result => result.unwrap_or(0),
                };
                if sender.send(kind, &buffer[..length]).is_err() || length == 0 {
                    return;
                }
            }
        })
    }
}

fn receive(stream: &mut TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    stream.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let mut data = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut data)?;
    Ok((kind, data))
}

/// Outside: runs `argv` in the guest, and exits as it does.
pub fn stand_in(state: &State, argv: Vec<String>) -> Result<()> {
    let parent = sys::pidfd(parent_id() as i32)?;
    move_into_thread_name_spaces(state.init()?.as_fd(), ThreadNameSpaceType::NETWORK)?;
    let mut stream = TcpStream::connect((NODE_IPV4, PORT)).context("cannot reach the guest")?;
    let sender = Sender::new(&stream)?;
    let env = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let request = Request {
        argv,
        env: env.collect(),
        folder: env::current_dir()?,
    };
    sender.send(START, &serde_json::to_vec(&request)?)?;
    sender.pump(STDIN, io::stdin());

    let mut signals = sys::termination_signals()?;
    let qemu = fs::read_to_string(state.path("services/guest.pid"))?;
    let qemu = PathBuf::from(format!(
        "/proc/{}/root/proc/{}",
        state.init_pid()?,
        qemu.trim()
    ));
    thread::spawn(move || {
        // A guest that is gone closes no connection.
        while let Ok(None) = sys::first_readable(&[parent.as_fd()], Some(Duration::from_millis(50)))
            && qemu.exists()
        {
            for signal in signals.pending() {
                let _ = sender.send(SIGNAL, &[signal as u8]);
            }
        }
        exit(1)
    });
    loop {
        match receive(&mut stream).context("lost the guest")? {
            (STDOUT, data) => io::stdout()
                .write_all(&data)
                .and_then(|()| io::stdout().flush())?,
            (STDERR, data) => io::stderr().write_all(&data)?,
            (EXIT, code) => exit(code.first().map_or(1, |code| i32::from(*code))),
            (kind, _) => bail!("the guest sent a frame of kind {kind}"),
        }
    }
}

/// Inside: serves stand-ins for ever.
pub fn agent() -> Result<()> {
    let listener = TcpListener::bind((NODE_IPV4, PORT))?;
    loop {
        let (stream, peer) = listener.accept()?;
        if peer.ip().to_string() == GATEWAY_IP {
            thread::spawn(move || serve(stream));
        }
    }
}

fn serve(mut stream: TcpStream) -> Result<()> {
    let sender = Sender::new(&stream)?;
    let Request { argv, env, folder } = serde_json::from_slice(&receive(&mut stream)?.1)?;
    let (program, arguments) = argv.split_first().context("no program to run")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(env)
        .process_group(0);
    command.current_dir(if folder.is_dir() { folder } else { "/".into() });
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            sender.send(
                STDERR,
                format!("cannot run {program}: {error}\n").as_bytes(),
            )?;
            return Ok(sender.send(EXIT, &[127])?);
        }
    };
    let pumps = [
        sender.pump(STDOUT, child.stdout.take().context("no pipe")?),
        sender.pump(STDERR, child.stderr.take().context("no pipe")?),
    ];
    let (pid, stdin, ended) = (
        child.id() as i32,
        child.stdin.take(),
        Arc::new(AtomicBool::new(false)),
    );
    thread::spawn({
        let ended = ended.clone();
        move || obey(stream, pid, stdin, &ended)
    });

    let code = sys::exit_code(child.wait()?);
    ended.store(true, Ordering::Relaxed);
    // A child of the program may hold the pipes open for longer.
    let _ = wait_within(Duration::from_secs(5), "output", || {
        Ok(pumps.iter().all(|pump| pump.is_finished()).then_some(()))
    });
    Ok(sender.send(EXIT, &[code as u8])?)
}

/// Passes input and signals to the program, and kills it when its stand-in goes.
fn obey(mut stream: TcpStream, pid: i32, mut stdin: Option<ChildStdin>, ended: &AtomicBool) {
    let is_running = || !ended.load(Ordering::Relaxed);
    while let Ok((kind, data)) = receive(&mut stream) {
        match (kind, &data[..], &mut stdin) {
            (SIGNAL, [number], _) if is_running() => drop(sys::kill(pid, i32::from(*number))),
            (STDIN, [], _) => stdin = None,
            (STDIN, _, Some(pipe)) => drop(pipe.write_all(&data)),
            _ => {}
        }
    }
    if let Ok(group) = sys::pid(pid)
        && is_running()
    {
        let _ = kill_process_group(group, Signal::KILL);
    }
}
