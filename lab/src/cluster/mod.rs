//! A real Kubernetes cluster of one or two nodes that needs no container engine or image registry.
//!
//! etcd, the apiserver, the scheduler, the controller manager, kubelet and containerd run in
//! namespaces of their own, with no route out. A [`Lab`] goes when it drops or its process ends.
//! `tests/lab/lab_itself.rs` shows the API at work.

mod address_clock;
mod admission;
mod api;
mod audit;
pub mod cli;
mod clock;
mod daemon;
mod feed;
pub(crate) mod from_source;
mod guest_node;
mod lane;
mod multus;
mod namespace;
mod netns;
mod node;
mod pki;
mod pod;
mod pod_netns;
mod process;
mod reboot;
mod recorder;
mod rules;
mod scripted_cni;
mod second_node;
mod services;
mod slow_registry;
pub(crate) mod software;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};
use machine::state::State;
use machine::supervisor::{Owner, Supervisor};
use serde_json::Value;
use tools::{Architecture, build, requirements};

pub use address_clock::AddressClock;
pub use api::{Api, Refusal};
pub use audit::PodWrite;
pub use clock::{millis, parse_time};
pub use daemon::{DAEMON_ROLE, Daemon, DaemonSpec, metric};
pub use feed::{Feed, Record};
pub use lane::Lane;
pub use machine::options::*;
pub use machine::wait::{patience, unpoisoned, wait_for, wait_until, wait_within};
pub use multus::Multus;
pub use namespace::{Namespace, OwnView};
pub use netns::Netns;
pub use node::{CONFLIST, ConflistGuard, STATIC_PODS};
pub use pod::{CLAIM, NODE_IPS, POD_IPS, Pod, PodSpec, SANDBOX_CONDITION, SANDBOX_ID};
pub use pod_netns::PodNetns;
pub use process::{Line, Process};
pub use recorder::{PodRecorder, Version};
pub use rules::Rules;
pub use scripted_cni::{POD_FROM_CNI_ARGS, ScriptedCni, Step};
pub use services::Service;
pub use slow_registry::SlowRegistry;

use crate::guest::Hardware;
use audit::AuditLog;
use software::Software;

pub struct Lab {
    state: State,
    options: Options,
    software: Software,
    netns: Netns,
    api: Api,
    audit: Mutex<AuditLog>,
    second: Option<Box<Lab>>,
    /// Absent in a lab that another process started.
    supervisor: Option<Supervisor>,
}

/// The two are the same place unless the node is in a guest.
#[derive(Clone, Copy)]
enum Place {
    Node,
    ControlPlane,
}

impl Lab {
    /// Starts a lab and waits until it can run pods.
    pub fn start(options: Options) -> Result<Self> {
        Self::start_named(&new_name(), options, Owner::ThisProcess)
    }

    /// The lab that tests share, with the default options. Leave it as you found it. It is the
    /// running lab that `LAB_NAME` names, else that of the test's [`Lane`], else this process's.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: OnceLock<Result<Lab>> = OnceLock::new();
        let lab = SHARED.get_or_init(|| match (env::var("LAB_NAME"), env::var(lane::VARIABLE)) {
            (Ok(name), _) => Self::attach(&name),
            (_, Ok(name)) if State::named(&name).exists() => Self::attach(&name),
            (_, Ok(name)) => Self::start_named(&name, Options::default(), Owner::Caller),
            _ => Self::start(Options::default()),
        });
        lab.as_ref()
            .map_err(|error| anyhow!("no shared lab: {error:#}"))
    }

    /// Uses a lab that `cargo xtask lab up` started, and leaves it running.
    pub fn attach(name: &str) -> Result<Self> {
        requirements::check(&requirements::LAB)?;
        let state = State::named(name);
        state.init_pid()?;
        let software = Software::fetch(&state.options()?)?;
        let mut lab = Self::connect(state, software, None)?;
        if lab.options.nodes == 2 {
            let second = Self::connect(lab.state.of_second_node(), lab.software.clone(), None)?;
            lab.second = Some(second.into());
        }
        Ok(lab)
    }

    fn start_named(name: &str, options: Options, owner: Owner) -> Result<Self> {
        requirements::check(&requirements::LAB)?;
        ensure!(
            options.nodes == 1 || (options.nodes == 2 && options.guest.is_none()),
            "a lab has one or two nodes, and only one with a guest"
        );
        let software = Software::fetch(&options)?;
        let hardware = options.guest.as_ref().map(Hardware::fetch).transpose()?;
        let state = State::named(name);
        let supervisor = Supervisor::start(&state, &options, owner)?;
        pki::create(&state.path("pki"))?;
        let mut lab = Self::connect(state, software, Some(supervisor))?;
        lab.boot(hardware.as_ref()).map_err(|error| {
            let logs = ["kube-apiserver", "guest", "containerd", "kubelet"];
            let tails = logs.map(|log| format!("--- {log}\n{}", lab.log_tail(log, 10)));
            anyhow!("the lab did not start: {error:#}\n{}", tails.join("\n"))
        })?;
        if options.nodes == 2 {
            lab.second = Some(lab.start_second_node()?.into());
        }
        Ok(lab)
    }

    fn connect(state: State, software: Software, supervisor: Option<Supervisor>) -> Result<Self> {
        let netns = Netns::of(&state);
        let api = Api::new(netns.clone(), &state.path("pki"))?;
        Ok(Self {
            options: state.options()?,
            audit: AuditLog::from_now_on(&state.log("audit")).into(),
            state,
            software,
            netns,
            api,
            second: None,
            supervisor,
        })
    }

    fn boot(&self, hardware: Option<&Hardware>) -> Result<()> {
        if let Some(hardware) = hardware {
            self.launch_guest(hardware)?;
        }
        self.start_control_plane()?;
        if hardware.is_some() {
            self.await_guest()?;
        }
        self.start_runtime()?;
        self.join_cluster()?;
        self.await_namespace("default")
    }

    fn start_control_plane(&self) -> Result<()> {
        [
            Service::Etcd,
            Service::Apiserver,
            Service::ControllerManager,
            Service::Scheduler,
        ]
        .into_iter()
        .try_for_each(|service| self.start_service(service))
    }

    fn start_runtime(&self) -> Result<()> {
        let layout = self.options.layout;
        if layout == Layout::MicroK8s {
            self.run(&["mkdir", "-p", &SNAP_LINK.replace("current", "1")])?;
            self.run(&["ln", "-s", "1", SNAP_LINK])?;
        }
        let (conf_dir, bin_dir) = (layout.cni_conf_dir(), layout.cni_bin_dir());
        self.run(&["mkdir", "-p", STATIC_PODS, conf_dir, bin_dir])?;
        let link_plugins = ["--recursive", "--symbolic-link", "--no-target-directory"];
        tools::run(
            self.command("cp")
                .args(link_plugins)
                .arg(&self.software.cni_plugins)
                .arg(bin_dir),
        )?;
        if self.options.cni {
            self.write_conflist(&self.default_conflist())?;
        }
        self.start_service(Service::Containerd)?;
        (self.software.images.iter()).try_for_each(|image| self.import_image(image))
    }

    fn join_cluster(&self) -> Result<()> {
        self.start_service(Service::Kubelet)?;
        let path = format!("/api/v1/nodes/{}", self.identity().name);
        wait_until("the node to accept pods", || {
            let node = self.api.get(&path)?;
            let mut conditions = node["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
            Ok(!self.options.cni || (ready && node["spec"]["taints"].is_null()))
        })
    }

    /// What `LAB_NAME` calls it.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn identity(&self) -> Identity {
        self.state.identity()
    }

    /// The daemon for the node's architecture.
    pub fn daemon_binary(&self) -> Result<PathBuf> {
        match self.options.architecture() {
            Architecture::HOST => build::daemon(),
            other => build::release_daemon(other),
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// A path in the lab's folder, which the node and this process both read and write.
    /// `pki/server.crt`, `pki/server.key` and `pki/ca.crt` let a test stand in for the apiserver.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.state.path(name)
    }

    /// The last lines of a [service's](Service::name) log.
    pub fn log_tail(&self, name: &str, lines: usize) -> String {
        tail(
            &String::from_utf8_lossy(&fs::read(self.state.log(name)).unwrap_or_default()),
            lines,
        )
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // The test harness shows this only for a test that failed.
        if under_test() && self.options.guest.is_some() {
            eprintln!("--- the guest's console\n{}", self.log_tail("guest", 60));
        }
    }
}

fn new_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("{}-{count}", std::process::id())
}

/// Applies a JSON Merge Patch: objects merge, null removes, anything else replaces.
pub fn merge(target: &mut Value, patch: &Value) {
    let (Value::Object(fields), Value::Object(changes)) = (&mut *target, patch) else {
        *target = patch.clone();
        return;
    };
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), change);
        }
    }
}

fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

fn under_test() -> bool {
    env::current_exe().is_ok_and(|path| !path.ends_with("xtask"))
}
