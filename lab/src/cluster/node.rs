//! Doing things on the lab's node: commands, files, images and the CNI configuration.

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Lab, Netns, Place};

pub const CONFLIST: &str = "/etc/cni/net.d/10-lab.conflist";
pub const STATIC_PODS: &str = "/var/lib/kubelet/static-pods";

impl Lab {
    /// A command that runs on the node, with `kubectl` and `ctr` on its `PATH` and an admin's
    /// `KUBECONFIG`. The node sees this machine's files, except under `/run`.
    ///
    /// The child process stands in for the program: SIGINT, SIGTERM and the exit code pass
    /// through, and the program dies with it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in(Place::Node, program)
    }

    /// Runs a program on the node and returns its output.
    pub fn run(&self, argv: &[&str]) -> Result<String> {
        let (program, arguments) = argv.split_first().context("no program to run")?;
        tools::run(self.command(program).args(arguments))
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        tools::run(
            self.command_in(Place::ControlPlane, "kubectl")
                .args(arguments),
        )
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<String> {
        tools::run(self.command("cat").arg(path.as_ref()))
    }

    /// Writes a file on the node, creating its folder. Watchers never see it half written.
    pub fn write_file(
        &self,
        path: impl AsRef<Path>,
        mode: u32,
        content: impl AsRef<[u8]>,
    ) -> Result<()> {
        let path = path.as_ref();
        let mut writer = self.helper(Place::Node, "write");
        let mut writer = writer
            .arg(path)
            .arg(mode.to_string())
            .stdin(Stdio::piped())
            .spawn()?;
        writer
            .stdin
            .take()
            .context("no pipe")?
            .write_all(content.as_ref())?;
        ensure!(
            writer.wait()?.success(),
            "cannot write {} on the node",
            path.display()
        );
        Ok(())
    }

    pub fn remove_file(&self, path: impl AsRef<Path>) -> Result<()> {
        tools::run(self.command("rm").arg("-f").arg(path.as_ref())).map(drop)
    }

    /// Where this process finds a path of the node, such as a socket under `/run` or `/proc/PID`.
    /// The path must not cross an absolute symlink such as `/var/run`.
    pub fn host_path(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        ensure!(
            self.options.guest.is_none(),
            "a guest's files are not visible outside"
        );
        let root = PathBuf::from(format!("/proc/{}/root", self.state.init_pid()?));
        Ok(root.join(path.as_ref().strip_prefix("/")?))
    }

    /// The node's network namespace. With a guest it is the control plane's, which reaches the node.
    pub fn netns(&self) -> &Netns {
        &self.netns
    }

    /// Gives an image to the runtime of every node.
    pub fn import_image(&self, archive: &Path) -> Result<()> {
        let import = ["--namespace=k8s.io", "images", "import"];
        self.nodes().try_for_each(|node| {
            tools::run(node.command("ctr").args(import).arg(archive)).map(drop)
        })
    }

    /// The CNI configuration that the lab starts with.
    pub fn default_conflist(&self) -> Value {
        let cidrs = self.options.families.pick(self.identity().pod_cidrs);
        let ranges: Vec<_> = cidrs.iter().map(|cidr| json!([{"subnet": cidr}])).collect();
        // Not `ptp`, which waits a second or two for IPv6 DAD on every pod.
        json!({
            "cniVersion": "1.0.0",
            "name": "lab",
            "plugins": [{
                "type": "bridge",
                "bridge": "cni0",
                "isDefaultGateway": true,
                "ipam": {"type": "host-local", "ranges": ranges},
            }],
        })
    }

    pub fn write_conflist(&self, conflist: &Value) -> Result<()> {
        let path = Path::new(self.options.layout.cni_conf_dir()).join("10-lab.conflist");
        self.write_file(path, 0o644, format!("{conflist:#}"))
    }

    /// Uses `conflist` until the guard drops. Pods are torn down with the configuration of that
    /// moment, so take the guard before their namespace.
    pub fn swap_conflist(&self, conflist: &Value) -> Result<ConflistGuard<'_>> {
        self.write_conflist(conflist)?;
        Ok(ConflistGuard(self))
    }

    /// Does as a strict gate's problem says, and puts the entry that it prints into the CNI's own list.
    pub fn add_printed_entry(&self, problem: &str) -> Result<()> {
        let printed = &problem[problem.find('{').context("no entry is printed")?..];
        let entry = serde_json::Deserializer::from_str(printed)
            .into_iter::<Value>()
            .next();
        let mut list: Value = serde_json::from_str(&self.read_file(CONFLIST)?)?;
        let plugins = list["plugins"].as_array_mut().context("no plugins")?;
        plugins.push(entry.context("no entry is printed")??);
        self.write_conflist(&list)
    }

    pub(super) fn command_in(&self, place: Place, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.state.helper(match (place, &self.options.guest) {
            (Place::Node, Some(_)) => "enter-guest",
            _ => "enter",
        });
        command.args([&self.state.name, "--"]).arg(program);
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().to_lowercase().ends_with("_proxy") {
                command.env_remove(name);
            }
        }
        let path = match place {
            Place::Node => &self.software.node_path,
            Place::ControlPlane => &self.software.control_plane_path,
        };
        let socket = self.options.layout.cri_socket();
        command
            .env("PATH", path)
            .env("KUBECONFIG", self.path("pki/admin.kubeconfig"))
            .env("KUBECACHEDIR", self.path("kubectl-cache"))
            .env("CONTAINER_RUNTIME_ENDPOINT", format!("unix://{socket}"))
            .env("CONTAINERD_ADDRESS", socket)
            .env("NODE_NAME", self.identity().name);
        command
    }

    pub(super) fn helper(&self, place: Place, job: &str) -> Command {
        let mut command = self.command_in(place, self.state.helper_path());
        command.arg(job);
        command
    }

    pub(super) fn signal(&self, place: Place, pid: i32, signal: i32) -> Result<()> {
        tools::run(
            self.helper(place, "signal")
                .args([pid, signal].map(|n| n.to_string())),
        )
        .map(drop)
    }
}

#[must_use = "the default configuration comes back when this drops"]
pub struct ConflistGuard<'a>(&'a Lab);

impl Drop for ConflistGuard<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.write_conflist(&self.0.default_conflist()) {
            eprintln!("cannot restore the CNI configuration: {error:#}");
        }
    }
}
