//! A Kubernetes namespace for one test, whose pods are recorded and go when it drops.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::pod::SERVED;
use super::{
    CLAIM, Lab, Pod, PodRecorder, PodSpec, PodWrite, Version, merge, under_test, wait_for,
    wait_until,
};

/// Derefs to the [`PodRecorder`] of its pods.
pub struct Namespace<'a> {
    lab: &'a Lab,
    pub name: String,
    recorder: PodRecorder,
}

/// What a pod's main container saw when it started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnView {
    pub first_instruction: SystemTime,
    /// The global addresses on `eth0`, IPv4 first.
    pub ips: Vec<String>,
}

impl Lab {
    /// Creates a namespace whose name starts with `topic`.
    pub fn namespace(&self, topic: &str) -> Result<Namespace<'_>> {
        let wanted = json!({"metadata": {"generateName": format!("{topic}-")}});
        let created = self.api.create("/api/v1/namespaces", &wanted)?;
        let name = created["metadata"]["name"]
            .as_str()
            .context("a namespace with no name")?;
        self.await_namespace(name)?;
        let recorder = PodRecorder::start(&self.api, name)?;
        Ok(Namespace {
            lab: self,
            name: name.to_owned(),
            recorder,
        })
    }

    /// Waits for what the controllers put in every namespace and pods cannot start without.
    pub(super) fn await_namespace(&self, name: &str) -> Result<()> {
        for needed in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
            wait_for(needed, || {
                self.api
                    .find(&format!("/api/v1/namespaces/{name}/{needed}"))
            })?;
        }
        Ok(())
    }
}

impl Namespace<'_> {
    /// The API path of a core resource, such as `pods/web/status`.
    pub fn path(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.name)
    }

    pub fn create(&self, spec: PodSpec) -> Result<Pod> {
        self.lab.api.create(&self.path("pods"), &spec.0).map(Pod)
    }

    /// Creates a pod and waits until it runs and has an IP.
    pub fn run(&self, spec: PodSpec) -> Result<Pod> {
        let created = self.create(spec)?;
        let runs = |pod: &Pod| pod.uid() == created.uid() && pod.is_running() && pod.has_ip();
        Ok(self.wait_first(created.name(), "run", runs)?.pod)
    }

    /// Creates a Service for the pods that [`PodSpec::behind_service`] marks, with `changes` to its spec.
    pub fn expose(&self, name: &str, changes: Value) -> Result<()> {
        let mut spec = json!({"selector": {SERVED: "true"}, "ports": [{"port": 80}]});
        merge(&mut spec, &changes);
        let service = json!({"metadata": {"name": name}, "spec": spec});
        self.lab
            .api
            .create(&self.path("services"), &service)
            .map(drop)
    }

    pub fn get(&self, name: &str) -> Result<Pod> {
        self.lab
            .api
            .get(&self.path(&format!("pods/{name}")))
            .map(Pod)
    }

    /// With the default grace period of 0 the pod is gone on return, but its sandbox is not yet.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.lab.api.delete(&self.path(&format!("pods/{name}")))
    }

    /// Runs a program in the main container, also while its postStart hook runs.
    pub fn exec(&self, name: &str, argv: &[&str]) -> Result<String> {
        let container = self.container_id(name, "main")?;
        let id = format!(
            "--exec-id=lab-{}",
            SystemTime::UNIX_EPOCH.elapsed()?.as_nanos()
        );
        let exec = ["--namespace=k8s.io", "tasks", "exec", &id, &container];
        tools::run(self.node_of(name).command("ctr").args(exec).args(argv))
    }

    /// Ends the hook of a [held](PodSpec::held) pod, once it has begun.
    pub fn release(&self, name: &str) -> Result<()> {
        let touch = || self.exec(name, &["touch", "/tmp/released"]).map(|_| true);
        wait_until(&format!("the hook of pod {name}"), touch)
    }

    /// Kills the pause container, and returns once it is gone.
    pub fn kill_sandbox(&self, name: &str) -> Result<()> {
        let id = self.sandbox_id(name)?;
        self.node_of(name)
            .run(&["ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", &id])?;
        wait_until("the sandbox to end", || {
            Ok(self.sandbox_id(name).ok().as_ref() != Some(&id))
        })
    }

    /// The global addresses on `eth0` as the running main container sees them, IPv4 first.
    pub fn current_ips(&self, name: &str) -> Result<Vec<String>> {
        let shown = self.exec(
            name,
            &[
                "ip", "-o", "address", "show", "dev", "eth0", "scope", "global",
            ],
        )?;
        Ok(shown
            .split_whitespace()
            .filter_map(|word| Some(word.split_once('/')?.0.to_owned()))
            .collect())
    }

    /// The id of the pod's running sandbox.
    pub fn sandbox_id(&self, name: &str) -> Result<String> {
        self.running_task(name, r#"labels."io.cri-containerd.kind"==sandbox"#)
    }

    /// The id of one of the pod's running containers.
    pub fn container_id(&self, name: &str, container: &str) -> Result<String> {
        self.running_task(
            name,
            &format!(r#"labels."io.kubernetes.container.name"=={container}"#),
        )
    }

    fn node_of(&self, name: &str) -> &Lab {
        let latest = self.latest(name);
        let runs_it = |node: &&Lab| {
            latest
                .as_ref()
                .is_some_and(|it| it.pod["spec"]["nodeName"] == node.identity().name)
        };
        self.lab.nodes().find(runs_it).unwrap_or(self.lab)
    }

    fn running_task(&self, name: &str, filter: &str) -> Result<String> {
        let filter = format!(
            r#"labels."io.kubernetes.pod.namespace"=={},labels."io.kubernetes.pod.name"=={name},{filter}"#,
            self.name
        );
        let node = self.node_of(name);
        let ids = node.run(&[
            "ctr",
            "-n",
            "k8s.io",
            "containers",
            "list",
            "--quiet",
            &filter,
        ])?;
        let tasks = node.run(&["ctr", "-n", "k8s.io", "tasks", "list"])?;
        let runs = |id: &&str| {
            tasks
                .lines()
                .any(|task| task.starts_with(id) && task.contains("RUNNING"))
        };
        let id = ids
            .lines()
            .find(runs)
            .with_context(|| format!("nothing runs with {filter}"))?;
        Ok(id.to_owned())
    }

    /// The output of the main container's latest run. Unlike `kubectl logs` it works during a hook.
    pub fn log(&self, name: &str) -> Result<String> {
        let pod = self
            .latest(name)
            .with_context(|| format!("no pod {name} so far"))?
            .pod;
        let uid = pod
            .annotation("kubernetes.io/config.mirror")
            .unwrap_or(pod.uid());
        let folder = format!("/var/log/pods/{}_{name}_{uid}/main", self.name);
        let node = self.node_of(name);
        let runs = node.run(&["ls", "-v", &folder])?;
        let latest = runs
            .lines()
            .rfind(|file| file.ends_with(".log"))
            .context("no log yet")?;
        let log = node.read_file(format!("{folder}/{latest}"))?;
        // Each line starts with a time, a stream and a flag.
        let lines = log.lines().filter_map(|line| line.splitn(4, ' ').nth(3));
        Ok(lines.flat_map(|line| [line, "\n"]).collect())
    }

    /// Waits until a pod in its hook shows its own IPs, which only the daemon can have published.
    pub fn wait_early(&self, name: &str) -> Result<Version> {
        let ips = self.own_view(name)?.ips;
        let published = self.wait_first(name, "show its IPs", |pod| pod.ips() == ips)?;
        ensure!(published.pod.phase() == "Pending", "{name} was late");
        Ok(published)
    }

    /// Waits for the main container to start.
    pub fn own_view(&self, name: &str) -> Result<OwnView> {
        wait_for(&format!("pod {name} to start"), || {
            Ok(OwnView::parse(&self.log(name)?))
        })
    }

    /// The daemon's attempts so far to write to the pod.
    pub fn daemon_writes(&self, name: &str) -> Result<Vec<PodWrite>> {
        let mut writes = self.lab.pod_writes()?;
        writes.retain(|write| {
            write.is_by_daemon() && write.namespace == self.name && write.name == name
        });
        Ok(writes)
    }

    /// Deletes every pod and waits until they have released their addresses and ports.
    pub fn empty(&self) -> Result<()> {
        self.lab
            .api
            .delete(&self.path("pods?gracePeriodSeconds=0"))?;
        // The runtime keeps each ADD's result there until the DEL.
        let search = [
            "-rqsF",
            &format!("\"{}\"", self.name),
            "/var/lib/cni/results",
        ];
        wait_until("the pods' sandboxes to go", || {
            self.end_hooks()?;
            for node in self.lab.nodes() {
                if node.command("grep").args(search).status()?.success() {
                    return Ok(false);
                }
            }
            Ok(!self
                .names()
                .iter()
                .any(|name| self.runs_on_host_network(name)))
        })
    }

    fn runs_on_host_network(&self, name: &str) -> bool {
        (self.latest(name)).is_some_and(|last| last.pod["spec"]["hostNetwork"] == true)
            && self.sandbox_id(name).is_ok()
    }

    /// Kubelet waits for a postStart hook to end before it stops a pod.
    fn end_hooks(&self) -> Result<()> {
        for name in self.names() {
            let hooked = |pod: &Pod| pod["spec"]["containers"][0]["lifecycle"].is_object();
            if self.latest(&name).is_some_and(|last| hooked(&last.pod))
                && let Ok(id) = self.container_id(&name, "main")
            {
                self.node_of(&name)
                    .run(&["ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", &id])?;
            }
        }
        Ok(())
    }

    fn remove(&self) -> Result<()> {
        // First, so that no controller can replace the pods.
        self.lab
            .api
            .delete(&format!("/api/v1/namespaces/{}", self.name))?;
        self.empty()
    }

    /// The test harness shows this only for a test that failed.
    fn print_histories(&self) {
        for name in self.names().iter().take(12) {
            eprintln!("--- pod {}/{name}", self.name);
            let history = self.history(name);
            for version in history.iter().take(30) {
                let (pod, after) = (&version.pod, super::millis(history[0].at, version.at));
                let phase = if version.deleted {
                    "deleted"
                } else {
                    pod.phase()
                };
                let annotations = pod["metadata"]["annotations"].to_string();
                let claim = &pod.condition(CLAIM)["message"];
                eprintln!(
                    "{after:9.1} ms {phase} {:?} {claim} {annotations:.300}",
                    pod.ips()
                );
            }
        }
        for log in ["containerd", "kubelet"] {
            eprintln!("--- {log}\n{}", self.lab.log_tail(log, 8));
        }
    }
}

impl Deref for Namespace<'_> {
    type Target = PodRecorder;

    fn deref(&self) -> &PodRecorder {
        &self.recorder
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if under_test() {
            self.print_histories();
        }
        if let Err(error) = self.remove() {
            eprintln!("cannot remove namespace {}: {error:#}", self.name);
        }
    }
}

impl OwnView {
    fn parse(log: &str) -> Option<Self> {
        let words: Vec<_> = log.split_once("reported\n")?.0.split_whitespace().collect();
        let after = |keys: &'static [&str]| {
            words
                .windows(2)
                .filter(|pair| keys.contains(&pair[0]))
                .map(|pair| pair[1])
        };
        let number = |key| after(key).next()?.parse::<u64>().ok();
        // Under STA_NANO, which NTP daemons set, the field holds nanoseconds.
        let unit = if number(&["status:"])? & 0x2000 == 0 {
            1000
        } else {
            1
        };
        let time = Duration::from_secs(number(&["time.tv_sec:"])?)
            + Duration::from_nanos(number(&["time.tv_usec:"])? * unit);
        let ips = after(&["inet", "inet6"]).filter_map(|cidr| Some(cidr.split_once('/')?.0.into()));
        Some(Self {
            first_instruction: SystemTime::UNIX_EPOCH + time,
            ips: ips.collect(),
        })
    }
}
