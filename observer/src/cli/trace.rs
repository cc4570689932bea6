//! `trace`: the kernel's events, before anything is decided about them.

use std::{
    collections::VecDeque,
    env,
    future::pending,
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::Path,
    time::Duration,
};

use anyhow::Result;
use observer_core::{AddressChange, Named, Netns, Time};
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tracing::info;

use super::{
    args::{Format, Trace},
    output,
};
use crate::{
    clock,
    feed::DEFAULT_SOCKET,
    kernel::{Address, Call, Event, Source, What},
    runtime::Search,
};

const REMEMBERED_INTERFACES: usize = 1024;
const UNATTENDED: Duration = Duration::from_secs(60);
/// How long to wait for the runtime before printing "attached". CNI calls are seen only once it is
/// connected, but a trace must also start while it is down.
const FIRST_CONNECTION: Duration = Duration::from_secs(2);

pub async fn run(args: Trace) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let node = &args.kernel.node;
    let host = node.host(None)?;
    let search = match node.search(&host) {
        _ if args.runtime_pid.is_some() => None,
        Err(error) if node.cri_socket.is_none() => {
            info!(reason = %error, "no CNI calls will be shown");
            None
        }
        search => Some(search?),
    };
    let mut source = Source::attach(&args.kernel.options(host))?;
    source.log_choice();
    let mut runtime_filter = source.take_runtime_filter();
    runtime_filter.set(args.runtime_pid);
    let mut runtime = search.map(Search::maintain);
    let mut follow_runtime = async || {
        let Some(runtime) = &mut runtime else {
            return pending().await;
        };
        let _ = runtime.changed().await;
        runtime_filter.set(runtime.borrow().as_ref().and_then(|it| it.pid.ok()));
    };
    if args.runtime_pid.is_none() {
        let _ = timeout(FIRST_CONNECTION, follow_runtime()).await;
    }

    let duration = args.duration.or_else(default_duration);
    let duration = duration.filter(|it| !it.is_zero()).unwrap_or(Duration::MAX);
    let (stopped, stop) = io::pipe()?;
    let tracer = Tracer {
        source,
        format: args.print.output,
        last: clock::now(),
        muted_events: 0,
        interfaces: VecDeque::new(),
    };
    let mut tracing = tokio::task::spawn_blocking(move || tracer.run(&stopped));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = output::reader_gone() => {}
        () = sleep(duration) => {}
        () = async { loop { follow_runtime().await } } => {}
        ended = &mut tracing => return Ok(ended??),
    }
    drop(stop);
    Ok(tracing.await??)
}

/// Limits a trace that runs under `kubectl exec` without a terminal. When such an exec ends,
/// containerd sends no signal and closes no pipe, so the trace would use the daemon's memory for
/// ever.
fn default_duration() -> Option<Duration> {
    let is_in_daemons_pod =
        env::var_os("KUBERNETES_SERVICE_HOST").is_some() && Path::new(DEFAULT_SOCKET).exists();
    (is_in_daemons_pod && !io::stdout().is_terminal()).then(|| {
        info!("without a terminal this trace ends after {UNATTENDED:?}; --duration changes that");
        UNATTENDED
    })
}

struct Tracer {
    source: Source,
    format: Format,
    last: Time,
    /// How many muted events have been printed so far.
    muted_events: u64,
    /// Interface names learned from IPv4 address events, newest first.
    interfaces: VecDeque<((Netns, u32), String)>,
}

impl Tracer {
    /// Runs until the pipe is closed, and then prints what is left, so that every event is accounted for.
    fn run(mut self, stopped: &io::PipeReader) -> io::Result<()> {
        let tier = self.source.tier.name();
        self.print(
            clock::now(),
            "attached",
            json!({"tier": tier}),
            "",
            &format!("{tier} tier"),
        )?;
        loop {
            let is_stopping = self.source.wait(stopped.as_fd());
            for event in self.source.drain(None).events {
                self.print_event(event)?;
            }
            self.print_muted()?;
            if is_stopping {
                return Ok(());
            }
        }
    }

    fn print_muted(&mut self) -> io::Result<()> {
        let total = self.source.muted_events.get();
        match total - std::mem::replace(&mut self.muted_events, total) {
            0 => Ok(()),
            count => {
                let detail = format!("{count} address events of a netns that has too many");
                self.print(clock::now(), "muted", json!({"count": count}), "", &detail)
            }
        }
    }

    fn print_event(&mut self, Event { at, what }: Event) -> io::Result<()> {
        let (kind, netns, mut fields, detail) = match what {
            What::NetnsCreated(netns) => ("netnsCreated", Some(netns), json!({}), String::new()),
            What::NetnsGone(netns) => ("netnsGone", Some(netns), json!({}), String::new()),
            What::Address(change, netns, address) => {
                let kind = match change {
                    AddressChange::Added => "addressAdded",
                    AddressChange::Removed => "addressRemoved",
                    AddressChange::DadCompleted => "dadCompleted",
                    AddressChange::DadFailed => "dadFailed",
                };
                let (ip, length, interface) = (
                    address.ip,
                    address.prefix_length,
                    self.interface(netns, address),
                );
                let fields = json!({"interface": interface, "address": ip, "prefixLength": length});
                (
                    kind,
                    Some(netns),
                    fields,
                    format!("{ip}/{length} {}", interface.escape_debug()),
                )
            }
            What::Cni(call) => {
                // Resolving the netns gives it an nsid, without which netlink reports none of its
                // events. A netns that is already gone needs none.
                let _ = call
                    .netns_path()
                    .map(|path| self.source.lookup.resolve(path));
                let (fields, detail) = describe_call(&call);
                ("cni", None, fields, detail)
            }
            What::Exec { inode } => ("exec", Some(Netns::Inode(inode)), json!({}), String::new()),
            What::HostLink { .. } => return Ok(()),
            What::Lost { stage, count } => (
                "lost",
                None,
                json!({"stage": stage.name(), "count": count}),
                format!("{count} at stage {}", stage.name()),
            ),
        };
        let place = netns.map(|netns| match netns {
            Netns::Inode(inode) => ("netns", i64::from(inode)),
            Netns::Nsid(nsid) => ("nsid", i64::from(nsid)),
        });
        if let Some((name, number)) = place {
            fields[name] = number.into();
        }
        self.print(
            at,
            kind,
            fields,
            &place.map_or(String::new(), |(name, number)| format!("{name} {number}")),
            &detail,
        )
    }

    /// Finds the interface's name. For an IPv6 address, netlink gives only the interface's index.
    fn interface(&mut self, netns: Netns, address: Address) -> String {
        let Some(index) = address.interface_index else {
            return address.interface.unwrap_or_default();
        };
        if let Some(name) = address.interface {
            self.interfaces
                .retain(|(place, _)| *place != (netns, index));
            self.interfaces.truncate(REMEMBERED_INTERFACES);
            self.interfaces.push_front(((netns, index), name));
        }
        let remembered = self
            .interfaces
            .iter()
            .find(|(place, _)| *place == (netns, index));
        let asked = || {
            matches!(netns, Netns::Inode(_)).then(|| self.source.lookup.interface_name(index))?
        };
        remembered
            .map(|(_, name)| name.clone())
            .or_else(asked)
            .unwrap_or_else(|| format!("if{index}"))
    }

    fn print(
        &mut self,
        at: Time,
        kind: &str,
        mut fields: Value,
        place: &str,
        detail: &str,
    ) -> io::Result<()> {
        let delta = (at - std::mem::replace(&mut self.last, at)).as_secs_f64() * 1e3;
        if self.format == Format::Table {
            let time = output::time_of_day(clock::to_wall_clock(at));
            return output::line(
                format!("{time} {delta:>+11.3}ms  {kind:<14}  {place:<16}  {detail}").trim_end(),
            );
        }
        fields["type"] = kind.into();
        fields["time"] = output::timestamp(clock::to_wall_clock(at)).into();
        fields["monotonicNs"] = at.0.into();
        output::json_line(&fields)
    }
}

fn describe_call(call: &Call) -> (Value, String) {
    let pod = call.pod();
    let [command, sandbox, path, interface] = [
        call.command(),
        call.sandbox(),
        call.netns_path(),
        call.interface(),
    ]
    .map(Option::unwrap_or_default);
    let fields = json!({
        "command": command,
        "sandboxId": sandbox,
        "netnsPath": path,
        "interface": interface,
        "namespace": pod.as_ref().map_or("", |pod| &pod.name.namespace),
        "name": pod.as_ref().map_or("", |pod| &pod.name.name),
        "uid": pod.as_ref().map_or("", |pod| &pod.uid),
        "variables": call.variables,
    });
    let pod = pod.map_or(String::new(), |pod| pod.name.to_string());
    (
        fields,
        format!("{command} {interface} {pod} {sandbox:.13} {path}")
            .escape_debug()
            .to_string(),
    )
}
