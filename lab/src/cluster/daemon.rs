//! podip-observer on the lab's node, under the chart's memory limit and a service account with no
//! more than it needs.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tools::chart;

use super::{Lab, Process, pki, wait_for, wait_until};

/// The daemon's ClusterRole, for tests that take a permission away. Each start restores it.
pub const DAEMON_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/podip-observer-lab";
const ACCOUNT: &str = "/api/v1/namespaces/kube-system/serviceaccounts/podip-observer";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// How to start a daemon, for tests that need more than [`Daemon::start`].
#[derive(Clone, Default)]
pub struct DaemonSpec {
    /// Arguments after `run`.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// A command that executes the daemon, such as `setpriv --bounding-set=-bpf`.
    pub wrapper: Vec<String>,
    /// Instead of [`Lab::daemon_binary`].
    pub binary: Option<PathBuf>,
    /// Daemons that run side by side differ in this. Number 0 has the default socket and port.
    pub instance: u16,
}

/// Derefs to its [`Process`], for `log`, `signal`, `stop` and `kill`.
pub struct Daemon<'a> {
    lab: &'a Lab,
    binary: PathBuf,
    instance: u16,
    process: Process<'a>,
}

impl DaemonSpec {
    pub fn new(args: &[&str]) -> Self {
        Self {
            args: args.iter().map(|arg| (*arg).to_owned()).collect(),
            ..Self::default()
        }
    }

    /// The daemon then knows sandboxes only from the runtime.
    pub fn without_bpf(self) -> Self {
        let wrapper = ["setpriv", "--bounding-set=-bpf,-sys_admin"];
        Self {
            wrapper: wrapper.map(String::from).into(),
            ..self
        }
    }

    /// Starts the daemon and waits until it is ready.
    pub fn start<'a>(&self, lab: &'a Lab) -> Result<Daemon<'a>> {
        let mut daemon = self.spawn(lab)?;
        daemon.wait_ready()?;
        Ok(daemon)
    }

    /// Starts the daemon and returns at once. While the apiserver is stopped, this works only
    /// after an earlier daemon or [`Lab::daemon_kubeconfig`] has made the account.
    pub fn spawn<'a>(&self, lab: &'a Lab) -> Result<Daemon<'a>> {
        let binary = self
            .binary
            .clone()
            .map_or_else(|| lab.daemon_binary(), Ok)?;
        let kubeconfig = lab.daemon_kubeconfig()?;
        let limit = chart::memory_limit()?.to_string();
        let process = lab.spawn_as("podip-observer", lab.state.helper_path(), |command| {
            command
                .args(["limit", &limit, "--"])
                .args(&self.wrapper)
                .arg(&binary)
                .arg("run")
                .args(&self.args)
                .env("KUBECONFIG", kubeconfig)
                .env("PODIP_OBSERVER_SOCKET", socket(self.instance))
                .env("PODIP_OBSERVER_LISTEN", port(self.instance).to_string())
                .envs(self.env.iter().cloned())
        })?;
        Ok(Daemon {
            lab,
            binary,
            instance: self.instance,
            process,
        })
    }
}

fn socket(instance: u16) -> String {
    let suffix = if instance == 0 {
        String::new()
    } else {
        format!("-{instance}")
    };
    format!("/run/podip-observer{suffix}/observer.sock")
}

fn port(instance: u16) -> u16 {
    9784 + instance
}

impl<'a> Daemon<'a> {
    /// Starts `podip-observer run ARGS` and waits until it is ready.
    pub fn start(lab: &'a Lab, args: &[&str]) -> Result<Self> {
        DaemonSpec::new(args).start(lab)
    }

    /// Waits for the first rebuild, which needs no apiserver.
    pub fn wait_ready(&mut self) -> Result<()> {
        wait_until("the daemon to be ready", || {
            Ok(!self.is_running() || self.metric("ready", &[])? == 1.0)
        })?;
        ensure!(self.is_running(), "the daemon exited:\n{}", self.log());
        Ok(())
    }

    /// The socket's path on the node.
    pub fn socket(&self) -> String {
        socket(self.instance)
    }

    /// The status and body of a GET on the admin port.
    pub fn http(&self, path: &str) -> Result<(u16, String)> {
        let address = format!("{}:{}", self.lab.identity().ips[0], port(self.instance));
        self.lab.netns().http_get(&address, path)
    }

    /// The sum of a metric's series that bear all of `labels`. The name may omit `podip_observer_`.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        metric(&self.http("/metrics")?.1, name, labels)
    }

    /// The binary with its arguments, on the node, pointed at this daemon's socket and account.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.lab.command(&self.binary);
        command
            .args(args)
            .env("KUBECONFIG", self.lab.path("daemon/kubeconfig"))
            .env("PODIP_OBSERVER_SOCKET", self.socket());
        command
    }

    /// Runs a subcommand with `-o json` and parses its output.
    pub fn json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&tools::run(
            self.command(args).args(["-o", "json"]),
        )?)?)
    }

    /// The records that `list` shows for a namespace.
    pub fn records(&self, namespace: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(
            self.json(&["list", "-n", namespace])?,
        )?)
    }

    /// Waits until `status` names a problem with this in it, and returns that.
    pub fn wait_problem(&self, words: &str) -> Result<String> {
        wait_for(&format!("a problem with {words:?}"), || {
            let problems: Vec<String> =
                serde_json::from_value(self.json(&["status"])?["problems"].take())?;
            let found = problems.iter().find(|it| it.contains(words));
            Ok(Some(
                found
                    .with_context(|| format!("it has {problems:?}"))?
                    .clone(),
            ))
        })
    }

    /// Waits until `status` gives the gate this state.
    pub fn wait_gate(&self, state: &str) -> Result<()> {
        wait_until(&format!("the gate to be {state}"), || {
            let status = self.json(&["status"])?;
            ensure!(status["gate"] == state, "{status}");
            Ok(true)
        })
    }

    /// Starts `watch --ack NAME`, and waits for the end of its snapshot.
    pub fn acknowledging(&self, name: &str) -> Result<Process<'a>> {
        self.lab
            .watch_with(&self.binary, &["--socket", &self.socket(), "--ack", name])
    }

    /// See [`Lab::watch`].
    pub fn watch(&self) -> Result<Process<'a>> {
        self.lab.watch(&self.binary, &self.socket())
    }
}

impl<'a> Deref for Daemon<'a> {
    type Target = Process<'a>;

    fn deref(&self) -> &Process<'a> {
        &self.process
    }
}

impl DerefMut for Daemon<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.process
    }
}

/// Like [`Daemon::metric`], from a page of metrics.
pub fn metric(page: &str, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
    let values = page.lines().filter_map(|line| {
        let (series, value) = line.rsplit_once(' ')?;
        let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
        let bears = |(key, value): &(&str, &str)| {
            pairs
                .split([',', '}'])
                .any(|pair| pair == format!("{key}=\"{value}\""))
        };
        let named = found == name || found.strip_prefix("podip_observer_") == Some(name);
        (named && labels.iter().all(bears)).then(|| value.parse::<f64>().ok())?
    });
    values
        .reduce(|sum, value| sum + value)
        .with_context(|| format!("no metric {name} {labels:?}"))
}

impl Lab {
    /// Starts `watch -o json` and waits for the end of its snapshot.
    pub fn watch(&self, binary: &Path, socket: &str) -> Result<Process<'_>> {
        self.watch_with(binary, &["--socket", socket])
    }

    fn watch_with(&self, binary: &Path, flags: &[&str]) -> Result<Process<'_>> {
        let watch = self.spawn(binary, |command| {
            command.args(["watch", "-o", "json"]).args(flags)
        })?;
        watch.wait_line("the end of the snapshot", |line| line["type"] == "synced")?;
        Ok(watch)
    }

    /// A kubeconfig for the service account `kube-system/podip-observer`, with a token file.
    pub fn daemon_kubeconfig(&self) -> Result<PathBuf> {
        let path = self.path("daemon/kubeconfig");
        if path.exists() && self.service_pid(super::Service::Apiserver).is_err() {
            return Ok(path);
        }
        self.grant_daemon_access()?;
        // A token dies with its account, which a test of the manifests may have replaced.
        let account = self.api.get(ACCOUNT)?["metadata"]["uid"].to_string();
        let noted = self.path("daemon/account");
        if std::fs::read_to_string(&noted).ok().as_ref() != Some(&account) {
            self.rotate_daemon_token()?;
            let credentials = json!({"tokenFile": self.path("daemon/token")});
            tools::write(&path, pki::kubeconfig(&self.path("pki"), &credentials))?;
            tools::write(&noted, account)?;
        }
        Ok(path)
    }

    /// Puts a new token in the token file and revokes the old one. The apiserver goes on
    /// accepting that for up to ten seconds.
    pub fn rotate_daemon_token(&self) -> Result<()> {
        // A token that is bound to a Secret is valid for as long as that exists.
        self.api.delete(&format!("{SECRETS}/podip-observer-lab"))?;
        let secret = self.api.create(
            SECRETS,
            &json!({"metadata": {"name": "podip-observer-lab"}}),
        )?;
        let request = json!({"spec": {
            "expirationSeconds": 86400,
            "boundObjectRef": {
                "apiVersion": "v1",
                "kind": "Secret",
                "name": secret["metadata"]["name"],
                "uid": secret["metadata"]["uid"],
            },
        }});
        let issued = self.api.create(&format!("{ACCOUNT}/token"), &request)?;
        let token = issued["status"]["token"]
            .as_str()
            .context("the apiserver gave no token")?;
        tools::write(&self.path("daemon/token.new"), token)?;
        Ok(std::fs::rename(
            self.path("daemon/token.new"),
            self.path("daemon/token"),
        )?)
    }

    fn grant_daemon_access(&self) -> Result<()> {
        let rbac = "rbac.authorization.k8s.io";
        self.api.apply(
            ACCOUNT,
            &json!({"apiVersion": "v1", "kind": "ServiceAccount"}),
        )?;
        let role = json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "ClusterRole",
            "rules": [
                {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["get", "list", "watch"]},
                {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
                {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
                {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["list"]},
                {"apiGroups": [""], "resources": ["services"], "verbs": ["get"]},
                {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list"]},
            ],
        });
        self.api.apply(DAEMON_ROLE, &role)?;
        let binding = json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "podip-observer-lab"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": "podip-observer"}],
        });
        self.api.apply(
            &DAEMON_ROLE.replace("clusterroles", "clusterrolebindings"),
            &binding,
        )?;

        // The authorizer learns of roles through a watch.
        let review = json!({"spec": {
            "user": "system:serviceaccount:kube-system:podip-observer",
            "resourceAttributes": {"verb": "patch", "resource": "pods", "subresource": "status"},
        }});
        wait_until("the daemon's role to apply", || {
            let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            Ok(self.api.create(reviews, &review)?["status"]["allowed"] == true)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::metric;

    #[test]
    fn a_metric_is_the_sum_of_its_matching_series() {
        let page = "# HELP podip_observer_writes_total 1\n\
            podip_observer_writes_total{outcome=\"ok\"} 3\n\
            podip_observer_writes_total{outcome=\"gone\"} 2\n";
        assert_eq!(metric(page, "writes_total", &[]).ok(), Some(5.0));
        assert_eq!(
            metric(page, "writes_total", &[("outcome", "ok")]).ok(),
            Some(3.0)
        );
        assert!(metric(page, "writes_total", &[("outcome", "o")]).is_err());
        assert!(metric(page, "writes", &[]).is_err());
    }
}
