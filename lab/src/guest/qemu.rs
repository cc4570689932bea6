//! What a guest boots from, and QEMU's command line.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use machine::guest::Boot;
use machine::options::Guest;
use tools::{Architecture, Suite, Unpacked};

use super::initramfs;
use super::kernel::KernelFiles;

/// What a node and the tests of the probes run, in a guest that cannot run this machine's programs.
const FOREIGN_PACKAGES: [&str; 9] = [
    "bpftool",
    "containerd",
    "coreutils",
    "dash",
    "grep",
    "iproute2",
    "mount",
    "runc",
    "util-linux",
];

pub struct Hardware {
    guest: Guest,
    kernel: KernelFiles,
    qemu: Unpacked,
    /// Files that go over this machine's.
    pub layer: Option<Unpacked>,
}

impl Hardware {
    pub fn fetch(guest: &Guest) -> Result<Self> {
        ensure!(
            Architecture::HOST == Architecture::Amd64,
            "guests need an x86-64 machine"
        );
        let architecture = guest.architecture;
        let (package, layer) = match architecture {
            Architecture::Amd64 => ("qemu-system-x86", None),
            Architecture::Arm64 => {
                let suite = Suite::Foreign("trixie", architecture);
                let layer = tools::debian_self_contained("node-arm64", suite, &FOREIGN_PACKAGES)?;
                ("qemu-system-arm", Some(layer))
            }
        };
        Ok(Self {
            guest: guest.clone(),
            kernel: KernelFiles::fetch(guest.kernel, architecture)?,
            // Before 8.1, QEMU's emulation races with a kernel that patches its own code.
            qemu: tools::debian_self_contained(package, Suite::Named("trixie"), &[package])?,
            layer,
        })
    }

    /// Writes the initramfs to `folder`, with `files` in it, and returns a command line that boots
    /// into the helper's `job`. The guest has no network device, and can write only to `shared`.
    pub fn prepare(
        &self,
        folder: &Path,
        console: &Path,
        shared: Option<&Path>,
        job: &str,
        mut files: Vec<(PathBuf, Vec<u8>)>,
    ) -> Result<Vec<String>> {
        let architecture = self.guest.architecture;
        let boot = Boot {
            modules: self.kernel.modules.clone(),
            has_layer: self.layer.is_some(),
            shared: shared.map(Path::to_owned),
        };
        files.push((Boot::FILE.into(), serde_json::to_vec(&boot)?));
        let initramfs = folder.join("initramfs");
        tools::write(
            &initramfs,
            initramfs::build(architecture, &self.kernel, files)?,
        )?;

        let (board, serial) = match architecture {
            Architecture::Amd64 if can_accelerate() => ("-accel kvm -cpu Nehalem,+rdrand", "ttyS0"),
            Architecture::Amd64 => ("-cpu Nehalem,+rdrand", "ttyS0"),
            Architecture::Arm64 => ("-machine virt -cpu neoverse-n1", "ttyAMA0"),
        };
        let qemu = self.qemu.root.display();
        let program = format!("qemu-system-{}", architecture.machine());
        let mut line = vec![
            format!("{qemu}/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"),
            "--library-path".into(),
            self.qemu.library_path(),
            self.qemu.program(&program)?.display().to_string(),
        ];
        let fixed =
            "-accel tcg -smp 2 -m 6G -nodefaults -display none -no-reboot -serial chardev:console";
        line.extend(board.split(' ').chain(fixed.split(' ')).map(String::from));

        let share = |tag, path: &Path, access| {
            let options = "local,security_model=passthrough,multidevs=remap";
            (
                "-virtfs",
                format!(
                    "{options},mount_tag={tag},readonly={access},path={}",
                    path.display()
                ),
            )
        };
        let command_line = format!(
            "console={serial} quiet panic=-1 mitigations=off apparmor=0 no_timer_check tsc=reliable \
             random.trust_cpu=on cryptomgr.notests {} rdinit={} -- {job}",
            self.guest.boot_args.join(" "),
            Boot::HELPER,
        );
        let options = [
            ("-L", format!("{qemu}/usr/share/qemu")),
            ("-L", format!("{qemu}/usr/share/seabios")),
            (
                "-chardev",
                format!("file,id=console,append=on,path={}", console.display()),
            ),
            ("-kernel", self.kernel.image.display().to_string()),
            ("-initrd", initramfs.display().to_string()),
            ("-append", command_line),
            share("root", Path::new("/"), "on"),
        ]
        .into_iter()
        .chain((self.layer.as_ref()).map(|layer| share("layer", &layer.root, "on")))
        .chain(shared.map(|folder| share("shared", folder, "off")));
        line.extend(options.flat_map(|(option, value)| [option.to_owned(), value]));
        Ok(line)
    }
}

fn can_accelerate() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    Path::new("/dev/kvm").exists()
        && cpu
            .split_whitespace()
            .any(|flag| flag == "vmx" || flag == "svm")
}
