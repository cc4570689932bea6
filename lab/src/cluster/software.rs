//! The programs and images that a lab runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use machine::options::{BUSYBOX_IMAGE, Containerd, Kubernetes, Options, PAUSE_IMAGE};
use serde_json::json;
use tools::oci::{self, Archive};
use tools::{Architecture, Suite};

use super::from_source;
use crate::guest::busybox;

/// As PID 1 a process ignores SIGTERM unless it installs a handler.
pub const IDLE: &str = "trap 'exit 0' TERM INT; sleep 2147483647 & wait";

/// The version of Kubernetes that is built from source.
pub const SOURCE_VERSION: &str = "1.37.2";
/// Its etcd, kubectl and plugins also serve a version that is built from source.
const NEWEST_PACKAGE: &str = "1.34.3";
const SERVERS: [&str; 4] = [
    "kubelet",
    "kube-apiserver",
    "kube-scheduler",
    "kube-controller-manager",
];

#[derive(Clone)]
pub struct Software {
    pub node_path: OsString,
    pub control_plane_path: OsString,
    pub cni_plugins: PathBuf,
    pub images: [PathBuf; 2],
}

impl Software {
    pub fn fetch(options: &Options) -> Result<Self> {
        let architecture = options.architecture();
        let (version, is_packaged) = match options.kubernetes {
            Kubernetes::V1_33 => ("1.33.4", true),
            Kubernetes::V1_34 => (NEWEST_PACKAGE, true),
            Kubernetes::V1_37 => (SOURCE_VERSION, false),
        };
        let packages = kubernetes(if is_packaged { version } else { NEWEST_PACKAGE })?;
        let mut kubernetes = vec![packages.join("bin")];
        if !is_packaged {
            let built = from_source::kubernetes(version, &SERVERS, Architecture::HOST)?;
            kubernetes.insert(0, built);
        }
        let (node_programs, cni_plugins) = if architecture == Architecture::HOST {
            let programs = [runtime(options.containerd)?, kubernetes.clone()];
            (programs.concat(), packages.join("lib/cni"))
        } else {
            // Such a guest has a runtime at the usual paths.
            let name = format!("cni-plugins-{architecture}");
            let suite = Suite::Foreign("trixie", architecture);
            let plugins = tools::debian(&name, suite, &["containernetworking-plugins"])?;
            let kubelet = from_source::kubernetes(version, &["kubelet"], architecture)?;
            (vec![kubelet], plugins.root.join("usr/lib/cni"))
        };
        let images = tools::cached(&format!("lab-images-{architecture}"), IDLE, |dir| {
            write_images(dir, architecture)
        })?;
        Ok(Self {
            node_path: path(node_programs)?,
            control_plane_path: path(kubernetes)?,
            cni_plugins,
            images: ["pause.tar", "busybox.tar"].map(|name| images.join(name)),
        })
    }
}

/// An environment with Kubernetes, etcd and the CNI plugins.
fn kubernetes(version: &str) -> Result<PathBuf> {
    let [server, node, client] =
        ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}"));
    tools::conda(
        &format!("kubernetes-{version}-{}", Architecture::HOST),
        &[&server, &node, &client, "etcd", "cni-plugins"],
    )
}

/// The folders that hold containerd and runc.
fn runtime(containerd: Containerd) -> Result<Vec<PathBuf>> {
    let packaged = |name, suite| {
        let root = tools::debian(name, Suite::Named(suite), &["containerd"])?.root;
        anyhow::Ok(vec![root.join("usr/bin")])
    };
    let mut folders = match containerd {
        Containerd::Host => {
            let root = tools::debian("containerd", Suite::Host, &["containerd", "runc"])?.root;
            return Ok(vec![root.join("usr/bin"), root.join("usr/sbin")]);
        }
        Containerd::V1_6 => packaged("containerd-1.6", "bookworm")?,
        Containerd::V1_7 => packaged("containerd-1.7", "trixie")?,
        Containerd::V2 => packaged("containerd-2", "forky")?,
        Containerd::V2_4 => from_source::containerd("2.4.2")?,
    };
    // Another suite's runc needs that suite's C library.
    folders.push(tools::conda("runc", &["runc>=1.2"])?.join("bin"));
    Ok(folders)
}

/// A `PATH` with `first` ahead of this machine's folders.
fn path(first: Vec<PathBuf>) -> Result<OsString> {
    let machine = env::var_os("PATH").unwrap_or_default();
    let folders = first.into_iter().chain(env::split_paths(&machine));
    Ok(env::join_paths(
        folders.chain(["/usr/sbin".into(), "/sbin".into()]),
    )?)
}

/// Adds `/bin` with busybox and its applets, and `/tmp`.
pub fn add_busybox(layer: &mut Archive, architecture: Architecture) -> Result<()> {
    layer.directory("bin", 0o755)?;
    layer.directory("tmp", 0o1777)?;
    layer.file("bin/busybox", 0o755, &fs::read(busybox(architecture)?)?)?;
    let applets = tools::run(Command::new(busybox(Architecture::HOST)?).arg("--list"))?;
    for applet in applets.lines().filter(|applet| *applet != "busybox") {
        layer.symlink(&format!("bin/{applet}"), "busybox")?;
    }
    Ok(())
}

fn write_images(dir: &Path, architecture: Architecture) -> Result<()> {
    let mut layer = Archive::default();
    add_busybox(&mut layer, architecture)?;
    let layers = [(architecture, layer.finish()?)];
    for (file, name, key) in [
        ("pause.tar", PAUSE_IMAGE, "Entrypoint"),
        ("busybox.tar", BUSYBOX_IMAGE, "Cmd"),
    ] {
        let config = json!({"Env": ["PATH=/bin"], key: ["sh", "-c", IDLE]});
        oci::write_image(&dir.join(file), name, &layers, &config)?;
    }
    Ok(())
}
