//! Whether what is written to a directory of the node is still there after a reboot.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use rustix::fs::{major, minor, statfs};

use super::Root;

const RAMFS_MAGIC: u32 = 0x8584_58f6;

impl Root {
    pub fn outlives_reboot(&self, directory: &Path) -> bool {
        let upper = self.upper_layer_of(directory);
        // A node that is itself a container cannot see its overlay's upper directory, so use the
        // nearest ancestor that it can see.
        let mut places = upper.as_deref().map_or(directory, Path::new).ancestors();
        let kind = places.find_map(|it| Some(statfs(&*self.resolve(it).ok()?).ok()?.f_type as u32));
        let is_in_memory =
            kind.is_some_and(|it| [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&it));
        !is_in_memory && !self.is_wiped_at_boot(directory)
    }

    /// Bottlerocket keeps /opt/cni on disk, but a service empties it at each boot.
    fn is_wiped_at_boot(&self, directory: &Path) -> bool {
        let release = || self.open("/etc/os-release").and_then(io::read_to_string);
        directory.starts_with("/opt/cni")
            && release().is_ok_and(|it| it.lines().any(|line| line == "ID=bottlerocket"))
    }

    /// The upper directory of the overlay that `directory` is on, if it is on one.
    fn upper_layer_of(&self, directory: &Path) -> Option<String> {
        let device = self.resolve(directory).ok()?.metadata().ok()?.dev();
        let device = format!("{}:{}", major(device), minor(device));
        let mounts = fs::read("/proc/1/mountinfo").ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let mount = (mounts.lines()).find(|line| line.split(' ').nth(2) == Some(&device))?;
        let mut options = mount.rsplit(' ').next()?.split(',');
        Some(
            options
                .find_map(|it| it.strip_prefix("upperdir="))?
                .to_owned(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bottlerocket_wipes_its_plugins() {
        let node = tempfile::tempdir().unwrap();
        fs::create_dir(node.path().join("etc")).unwrap();
        let root = Root::at(node.path()).unwrap();
        for (system, directory, is_wiped) in [
            ("bottlerocket", "/opt/cni/bin", true),
            ("bottlerocket", "/var/lib/cni/bin", false),
            ("talos", "/opt/cni/bin", false),
        ] {
            let release = format!("NAME=Linux\nID={system}\nVERSION_ID=1\n");
            fs::write(node.path().join("etc/os-release"), release).unwrap();
            assert_eq!(root.is_wiped_at_boot(Path::new(directory)), is_wiped);
        }
    }
}
