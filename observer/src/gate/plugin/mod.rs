//! This binary as a CNI plugin. It runs for every pod, so it starts no thread and parses no flags.

mod config;
mod error;

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Take, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::ExitCode,
    thread::sleep,
    time::Duration,
};

use observer_core::{GateCall, Time, chain::CNI_VERSIONS};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, connect, socket};
use serde_json::json;

use self::{config::Config, error::Error};
use super::{
    binary,
    owner::{Owner, Verdict},
    protocol::{self, MAX_LINE, Reply, Request},
};
use crate::{clock, kernel::Call};

const NEWEST_VERSION: &str = CNI_VERSIONS[CNI_VERSIONS.len() - 1];
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The pause between questions to the runtime. It is long, since every held pod asks while the
/// daemon is down.
const CONSULT_PAUSE: Duration = Duration::from_secs(2);

pub fn is_called() -> bool {
    env::args_os().len() == 1 && env::var_os("CNI_COMMAND").is_some()
}

pub fn main() -> ExitCode {
    let started_at = clock::now();
    let variables =
        env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let call = Call {
        variables: variables.collect(),
    };
    let mut version = NEWEST_VERSION.to_owned();
    let outcome = match call.command() {
        Some("ADD") => Config::read(io::stdin()).and_then(|config| {
            version.clone_from(&config.version);
            add(&call, config, started_at)
        }),
        Some("VERSION") => {
            Ok(json!({"cniVersion": version, "supportedVersions": CNI_VERSIONS}).to_string())
        }
        Some("DEL" | "CHECK" | "STATUS" | "GC") => Ok(String::new()),
        _ => Err(Error::Variable("CNI_COMMAND")),
    };
    let is_ok = outcome.is_ok();
    let output = outcome.unwrap_or_else(|error| {
        json!({"cniVersion": version, "code": error.code(), "msg": error.to_string()}).to_string()
    });
    let mut stdout = io::stdout();
    match stdout.write_all(output.as_bytes()).and(stdout.flush()) {
        Ok(()) if is_ok => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

/// Returns the previous result, once the sandbox may go on.
fn add(call: &Call, config: Config, started_at: Time) -> Result<String, Error> {
    let sandbox = call.sandbox().ok_or(Error::Variable("CNI_CONTAINERID"))?;
    let netns_path = call.netns_path().ok_or(Error::Variable("CNI_NETNS"))?;
    call.interface().ok_or(Error::Variable("CNI_IFNAME"))?;
    // Calls that name no pod come from other tools that use the same configuration. They pass, as
    // do a pod's secondary interfaces.
    let Some(pod) = call.pod().filter(|_| call.is_for_primary_interface()) else {
        return Ok(config.result);
    };
    let request = Request {
        sandbox: sandbox.into(),
        namespace: pod.name.namespace.to_string(),
        name: pod.name.name.to_string(),
        uid: pod.uid.to_string(),
        netns_path: netns_path.into(),
        ips: config.ips,
        annotations: config.annotations,
        started_at_nanos: started_at.0,
        timeout: config.entry.timeout(),
        fails_closed: config.entry.strictness.covers(&pod.name.namespace),
    };
    match wait_at_gate(&request, &config.entry.socket) {
        Some(refusal) => Err(Error::Refused(refusal)),
        None => Ok(config.result),
    }
}

/// Returns the refusal, if there is one. A strict gate keeps retrying, so that a hold survives a
/// restart of the daemon.
fn wait_at_gate(request: &Request, socket: &Path) -> Option<String> {
    let call = GateCall::from(request);
    let bin_dir = (env::current_exe().unwrap_or_default()).with_file_name("");
    let marker = bin_dir.join(binary::OFF_MARKER);
    let (mut cure, mut consult_at) = (String::new(), call.at);
    loop {
        let error = match ask(request, socket, call.gives_up_at()) {
            Ok(reply) => return reply.refusal,
            Err(error) => error,
        };
        let refusal = call.unanswered().refusal()?;
        if marker.exists() {
            return None;
        }
        if consult_at <= clock::now() {
            cure = match Owner::consult(&bin_dir) {
                Ok(Verdict::Refuse(cure)) => cure,
                Ok(Verdict::Pass) => return None,
                Ok(Verdict::TurnOff) => {
                    // If the marker cannot be written, the next plugin asks the runtime again.
                    let _ = fs::write(&marker, "");
                    return None;
                }
                Err(_) => format!(
                    "If it has been uninstalled, create {} on the node",
                    marker.display()
                ),
            };
            consult_at = clock::now() + CONSULT_PAUSE;
        }
        if clock::now() + RETRY_PAUSE >= call.at + call.timeout {
            return Some(format!("{refusal} ({}: {error}). {cure}", socket.display()));
        }
        sleep(RETRY_PAUSE);
    }
}

fn ask(request: &Request, path: &Path, gives_up_at: Time) -> io::Result<Reply> {
    let time_left = || Some((gives_up_at - clock::now()).max(Duration::from_micros(1)));
    // `UnixStream::connect` has no timeout, and would wait for ever if a hung daemon's backlog is
    // full.
    let mut stream = UnixStream::from(socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    stream.set_write_timeout(time_left())?;
    connect(&stream, &SocketAddrUnix::new(path)?)?;
    stream.write_all(&protocol::line(request)?)?;
    let mut replies = BufReader::new(stream.take(MAX_LINE));
    let reply = read_reply(&mut replies, time_left())?;
    // The first reply has let the sandbox go on, and it stands if the daemon stops or hangs.
    let last = (reply.next_within).and_then(|it| read_reply(&mut replies, Some(it)).ok());
    Ok(last.unwrap_or(reply))
}

fn read_reply(
    replies: &mut BufReader<Take<UnixStream>>,
    patience: Option<Duration>,
) -> io::Result<Reply> {
    replies.get_ref().get_ref().set_read_timeout(patience)?;
    let mut line = String::new();
    match replies.read_line(&mut line) {
        Ok(1..) => Ok(serde_json::from_str(&line)?),
        Ok(0) | Err(_) => Err(io::Error::other("no answer")),
    }
}
