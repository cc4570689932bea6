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

use crate::guest::busybox;

/// As PID 1 a process ignores SIGTERM unless it installs a handler.
pub const IDLE: &str = "trap 'exit 0' TERM INT; sleep 2147483647 & wait";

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
        let all = ["kubernetes-server", "kubernetes-node", "kubernetes-client"];
        let control_plane = kubernetes(options, Architecture::HOST, &all, &["etcd"])?;
        let (node, runtime) = match architecture {
            Architecture::HOST => (control_plane.clone(), runtime(options.containerd)?),
            // Such a guest has a runtime at the usual paths.
            _ => (
                kubernetes(options, architecture, &["kubernetes-node"], &[])?,
                Vec::new(),
            ),
        };
        let images = tools::cached(&format!("lab-images-{architecture}"), IDLE, |dir| {
            write_images(dir, architecture)
        })?;
        Ok(Self {
            node_path: path([runtime, vec![node.join("bin")]].concat())?,
            control_plane_path: path(vec![control_plane.join("bin")])?,
            cni_plugins: node.join("lib/cni"),
            images: ["pause.tar", "busybox.tar"].map(|name| images.join(name)),
        })
    }
}

/// An environment with these `parts` of Kubernetes, the CNI plugins and `others`.
fn kubernetes(
    options: &Options,
    architecture: Architecture,
    parts: &[&str],
    others: &[&str],
) -> Result<PathBuf> {
    let version = match options.kubernetes {
        Kubernetes::V1_33 => "1.33.4",
        Kubernetes::V1_34 => "1.34.3",
    };
    let parts: Vec<_> = parts
        .iter()
        .map(|part| format!("{part}={version}"))
        .collect();
    let parts: Vec<_> = parts.iter().map(String::as_str).collect();
    let packages = [&parts, others, &["cni-plugins"]].concat();
    tools::conda_for(
        architecture,
        &format!("kubernetes-{version}-{architecture}"),
        &packages,
    )
}

/// The folders that hold containerd and runc.
fn runtime(containerd: Containerd) -> Result<Vec<PathBuf>> {
    let (name, suite) = match containerd {
        Containerd::Host => {
            let root = tools::debian("containerd", Suite::Host, &["containerd", "runc"])?.root;
            return Ok(vec![root.join("usr/bin"), root.join("usr/sbin")]);
        }
        Containerd::V1_6 => ("containerd-1.6", "bookworm"),
        Containerd::V1_7 => ("containerd-1.7", "trixie"),
        Containerd::V2 => ("containerd-2", "forky"),
    };
    let containerd = tools::debian(name, Suite::Named(suite), &["containerd"])?.root;
    // Another suite's runc needs that suite's C library.
    let runc = tools::conda("runc", &["runc>=1.2"])?;
    Ok(vec![containerd.join("usr/bin"), runc.join("bin")])
}

/// A `PATH` with `first` ahead of this machine's folders.
fn path(first: Vec<PathBuf>) -> Result<OsString> {
    let machine = env::var_os("PATH").unwrap_or_default();
    let folders = first.into_iter().chain(env::split_paths(&machine));
    Ok(env::join_paths(
        folders.chain(["/usr/sbin".into(), "/sbin".into()]),
    )?)
}

fn write_images(dir: &Path, architecture: Architecture) -> Result<()> {
    let mut layer = Archive::default();
    layer.directory("bin", 0o755)?;
    layer.directory("tmp", 0o1777)?;
    layer.file("bin/busybox", 0o755, &fs::read(busybox(architecture)?)?)?;
    let applets = tools::run(Command::new(busybox(Architecture::HOST)?).arg("--list"))?;
    for applet in applets.lines().filter(|applet| *applet != "busybox") {
        layer.symlink(&format!("bin/{applet}"), "busybox")?;
    }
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
