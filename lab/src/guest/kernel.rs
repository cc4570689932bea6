//! Debian's kernels, unpacked, and the busybox that loads their modules.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use machine::options::Kernel;
use tools::{Architecture, Suite};

/// Only modules with one of these in their path are kept, which saves some 300 MB a kernel.
const KEPT_MODULES: [&str; 10] = [
    "/modules.",
    "kernel/net/",
    "kernel/lib/",
    "/crypto/",
    "/fs/9p",
    "/fs/netfs",
    "/fs/fscache",
    "/fs/overlayfs",
    "virtio",
    "vlan",
];

pub struct KernelFiles {
    pub image: PathBuf,
    /// The folder that `/lib/modules` would hold under the kernel's release.
    pub modules: PathBuf,
}

impl KernelFiles {
    pub fn fetch(kernel: Kernel, architecture: Architecture) -> Result<Self> {
        let (suite, series) = match kernel {
            Kernel::V5_10 => ("bullseye", "5.10."),
            Kernel::V6_1 => ("bookworm", "6.1."),
            Kernel::V6_12 => ("trixie", "6.12."),
            Kernel::V6_18 => ("trixie-backports", "6.18."),
            Kernel::Newest => ("trixie-backports", ""),
        };
        let name = format!("linux-{kernel:?}-{architecture}").to_lowercase();
        let recipe = format!("{suite} {series} {KEPT_MODULES:?}");
        let dir = tools::cached(&name, &recipe, |dir| {
            let source = Suite::on(suite, architecture);
            let served = tools::debian_package_names(source, "linux-")?;
            let packages = latest_packages(&served, series, architecture)
                .with_context(|| format!("Debian's {suite} has no kernel {series}x"))?;
            let packages: Vec<_> = packages.iter().map(String::as_str).collect();
            let unpacked = tools::debian(&format!("{name}-packages"), source, &packages)?;
            keep_essentials(&unpacked.root, dir)?;
            Ok(fs::remove_dir_all(unpacked.root)?)
        })?;
        Ok(Self {
            image: dir.join("vmlinuz"),
            modules: only_entry(&dir.join("lib/modules"))?,
        })
    }
}

/// A static busybox.
pub fn busybox(architecture: Architecture) -> Result<PathBuf> {
    let suite = match architecture {
        Architecture::HOST => Suite::Host,
        _ => Suite::Foreign("bookworm", architecture),
    };
    tools::debian(
        &format!("busybox-{architecture}"),
        suite,
        &["busybox-static"],
    )?
    .program("busybox")
}

/// The packages of the latest generic build in a series. The cloud builds lack 9p.
fn latest_packages(
    served: &[String],
    series: &str,
    architecture: Architecture,
) -> Option<Vec<String>> {
    let suffix = format!("-{architecture}");
    let numbers = |version: &&str| -> Vec<u32> {
        version
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|part| part.parse().ok())
            .collect()
    };
    let version = served
        .iter()
        .filter_map(|name| name.strip_prefix("linux-image-")?.strip_suffix(&suffix))
        .filter(|version| version.starts_with(series) && numbers(version).len() > 2)
        .filter(|version| version.ends_with(|c: char| c.is_ascii_digit()))
        .max_by_key(numbers)?;
    // Newer kernels come in several packages.
    let parts = ["image", "binary", "modules", "base"]
        .map(|part| format!("linux-{part}-{version}{suffix}"));
    Some(
        parts
            .into_iter()
            .filter(|name| served.contains(name))
            .collect(),
    )
}

fn keep_essentials(unpacked: &Path, dir: &Path) -> Result<()> {
    let files = tools::run(
        Command::new("find")
            .args([".", "-type", "f"])
            .current_dir(unpacked),
    )?;
    for file in files.lines() {
        let kept = if file
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with("vmlinuz"))
        {
            dir.join("vmlinuz")
        } else if let Some((_, module)) = file.split_once("/lib/modules/")
            && is_kept(module)
        {
            dir.join("lib/modules").join(module)
        } else {
            continue;
        };
        tools::write(&kept, fs::read(unpacked.join(file))?)?;
    }
    let modules = only_entry(&dir.join("lib/modules"))?;
    let release = modules.file_name().context("no release")?;
    tools::run(
        Command::new(busybox(Architecture::HOST)?)
            .args(["depmod", "-b"])
            .arg(dir)
            .arg(release),
    )
    .map(drop)
}

fn is_kept(module: &str) -> bool {
    // Drivers for hardware are in subfolders, unlike veth and its kin.
    let is_virtual_link = Path::new(module)
        .parent()
        .is_some_and(|dir| dir.ends_with("drivers/net"));
    is_virtual_link || KEPT_MODULES.iter().any(|part| module.contains(part))
}

fn only_entry(dir: &Path) -> Result<PathBuf> {
    let entry = fs::read_dir(dir)?
        .next()
        .with_context(|| format!("{} is empty", dir.display()))?;
    Ok(entry?.path())
}

#[cfg(test)]
mod tests {
    use tools::Architecture::Amd64;

    use super::latest_packages;

    #[test]
    fn the_latest_generic_build_of_a_series_is_chosen() {
        let served = [
            "linux-image-amd64",
            "linux-image-6.1.0-9-amd64",
            "linux-image-6.1.0-50-amd64",
            "linux-image-6.1.0-51-cloud-amd64",
            "linux-image-6.18.9+deb13-amd64",
            "linux-image-7.3.4+deb13-amd64",
            "linux-modules-7.3.4+deb13-amd64",
        ]
        .map(String::from);
        assert_eq!(
            latest_packages(&served, "6.1.", Amd64).as_deref(),
            Some(&served[2..3])
        );
        assert_eq!(
            latest_packages(&served, "", Amd64).as_deref(),
            Some(&served[5..])
        );
        assert_eq!(latest_packages(&served, "5.10.", Amd64), None);
    }
}
