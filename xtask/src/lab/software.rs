//! The programs and images that a lab runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use serde_json::json;

use super::options::{BUSYBOX_IMAGE, Containerd, Options, PAUSE_IMAGE};
use crate::oci::{self, Archive};
use crate::tools::{self, Suite};

const KUBERNETES: [&str; 5] = [
    "kubernetes-server=1.34.3",
    "kubernetes-node=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd",
    "cni-plugins",
];

/// As PID 1 a process ignores SIGTERM unless it installs a handler.
pub const IDLE: &str = "trap 'exit 0' TERM INT; sleep 2147483647 & wait";

#[derive(Clone)]
pub struct Software {
    /// The node's `PATH`.
    pub path: OsString,
    pub cni_plugins: PathBuf,
    pub images: [PathBuf; 2],
}

impl Software {
    pub fn fetch(options: &Options) -> Result<Self> {
        tools::require("ip", "iproute2")?;
        tools::require("openssl", "openssl")?;
        let (name, suite) = match options.containerd {
            Containerd::Host => ("containerd", Suite::Host),
            Containerd::V1_6 => ("containerd-1.6", Suite::Named("bookworm")),
            Containerd::V1_7 => ("containerd-1.7", Suite::Named("trixie")),
            Containerd::V2 => ("containerd-2", Suite::Named("forky")),
        };
        let kubernetes = tools::conda("kubernetes", &KUBERNETES)?;
        let (runtime, runc) = if suite == Suite::Host {
            let runtime = tools::debian(name, suite, &["containerd", "runc"])?.root;
            (runtime.join("usr/bin"), runtime.join("usr/sbin"))
        } else {
            // Another suite's runc needs that suite's C library.
            let runc = tools::conda("runc", &["runc>=1.2"])?.join("bin");
            (
                tools::debian(name, suite, &["containerd"])?
                    .root
                    .join("usr/bin"),
                runc,
            )
        };
        let busybox = busybox()?;
        let images = tools::cached("lab-images", IDLE, |dir| write_images(dir, &busybox))?;
        let own = [runtime, runc, kubernetes.join("bin")];
        let machine = env::var_os("PATH").unwrap_or_default();
        let folders = own.into_iter().chain(env::split_paths(&machine));
        Ok(Self {
            path: env::join_paths(folders.chain(["/usr/sbin".into(), "/sbin".into()]))?,
            cni_plugins: kubernetes.join("lib/cni"),
            images: ["pause.tar", "busybox.tar"].map(|name| images.join(name)),
        })
    }
}

/// A static busybox.
pub fn busybox() -> Result<PathBuf> {
    tools::debian("busybox", Suite::Host, &["busybox-static"])?.program("busybox")
}

fn write_images(dir: &Path, busybox: &Path) -> Result<()> {
    let mut layer = Archive::default();
    layer.directory("bin", 0o755)?;
    layer.directory("tmp", 0o1777)?;
    layer.file("bin/busybox", 0o755, &fs::read(busybox)?)?;
    let applets = tools::run(Command::new(busybox).arg("--list"))?;
    for applet in applets.lines().filter(|applet| *applet != "busybox") {
        layer.symlink(&format!("bin/{applet}"), "busybox")?;
    }
    let layer = layer.finish()?;
    let config = |key: &str| json!({"Env": ["PATH=/bin"], key: ["sh", "-c", IDLE]});
    oci::write_image(
        &dir.join("pause.tar"),
        PAUSE_IMAGE,
        &layer,
        config("Entrypoint"),
    )?;
    oci::write_image(
        &dir.join("busybox.tar"),
        BUSYBOX_IMAGE,
        &layer,
        config("Cmd"),
    )
}
