//! Debian packages, unpacked. Package lists are private, so the machine's apt state is untouched.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::requirements::{self, Need};
use crate::{Architecture, cache_dir, cached, lock, progress, run, write};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// The release that this machine runs.
    Host,
    /// A suite on Debian's mirror, such as `trixie`.
    Named(&'static str),
    /// The same, with another architecture's packages.
    Foreign(&'static str, Architecture),
}

impl Suite {
    pub fn on(name: &'static str, architecture: Architecture) -> Self {
        if architecture == Architecture::HOST {
            Self::Named(name)
        } else {
            Self::Foreign(name, architecture)
        }
    }
}

/// The files of some packages, laid out as they would be under `/`.
#[derive(Clone, Debug)]
pub struct Unpacked {
    pub root: PathBuf,
}

impl Unpacked {
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        ["usr/bin", "usr/sbin", "bin", "sbin"]
            .iter()
            .map(|dir| self.root.join(dir).join(name))
            .find(|path| path.is_file())
            .with_context(|| format!("no program {name} in {}", self.root.display()))
    }

    /// The `LD_LIBRARY_PATH` that the programs need.
    pub fn library_path(&self) -> String {
        let (root, arch) = (self.root.display(), env::consts::ARCH);
        format!("{root}/usr/lib/{arch}-linux-gnu:{root}/lib/{arch}-linux-gnu")
    }

    /// A command that runs one of the programs on this machine.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(self.program(name)?);
        command.env("LD_LIBRARY_PATH", self.library_path());
        Ok(command)
    }
}

/// Unpacks exactly `packages`.
pub fn debian(name: &str, suite: Suite, packages: &[&str]) -> Result<Unpacked> {
    let recipe = format!("{suite:?} {}", packages.join(" "));
    let root = cached(name, &recipe, |root| {
        progress(format_args!("fetching {} with apt", packages.join(" ")));
        with_lists(suite, |apt| apt.unpack(packages, root))
    })?;
    Ok(Unpacked { root })
}

/// Unpacks `packages` of this machine's release, and those dependencies that it lacks.
pub fn debian_with_dependencies(name: &str, packages: &[&str]) -> Result<Unpacked> {
    debian_self_contained(name, Suite::Host, packages)
}

/// Unpacks `packages` of another suite with all that they need, down to the C library. Run its
/// programs through its own dynamic loader.
pub fn debian_self_contained(name: &str, suite: Suite, packages: &[&str]) -> Result<Unpacked> {
    let recipe = format!("{suite:?} {} with dependencies", packages.join(" "));
    let root = cached(name, &recipe, |root| {
        progress(format_args!("fetching {} with apt", packages.join(" ")));
        with_lists(suite, |apt| {
            let plan = run(apt
                .command("apt-get")
                .args(["install", "--simulate", "--no-install-recommends"])
                .args(packages))?;
            let mut all: Vec<_> = plan
                .lines()
                .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
                .chain(packages.iter().copied())
                .collect();
            all.sort_unstable();
            all.dedup();
            apt.unpack(&all, root)
        })
    })?;
    Ok(Unpacked { root })
}

/// The names of a suite's packages that start with `prefix`, from fresh lists.
pub fn debian_package_names(suite: Suite, prefix: &str) -> Result<Vec<String>> {
    let apt = Apt::new(suite)?;
    apt.update()?;
    let names = run(apt.command("apt-cache").args(["pkgnames", prefix]))?;
    Ok(names.lines().map(str::to_owned).collect())
}

/// Runs `job`, and once more with fresh lists if it fails: they may be missing or stale.
fn with_lists(suite: Suite, job: impl Fn(&Apt) -> Result<()>) -> Result<()> {
    let apt = Apt::new(suite)?;
    job(&apt).or_else(|_| {
        let updated = apt.update();
        // An unrelated source of the machine's may be down, so only the job's verdict counts.
        job(&apt).map_err(|error| match updated {
            Ok(()) => error,
            Err(cause) => cause.context(error),
        })
    })
}

struct Apt {
    suite: Suite,
    state: PathBuf,
    _lock: fs::File,
}

impl Apt {
    fn new(suite: Suite) -> Result<Self> {
        requirements::check(&[Need::Apt])?;
        let state = cache_dir().join("apt").join(match suite {
            Suite::Host => "host".into(),
            Suite::Named(name) => name.into(),
            Suite::Foreign(name, architecture) => format!("{name}-{architecture}"),
        });
        let lock = lock(&state.join("lock"))?;
        fs::create_dir_all(state.join("lists/partial"))?;
        if let Suite::Named(name) | Suite::Foreign(name, _) = suite {
            ensure!(
                Path::new(KEYRING).exists(),
                "Debian's keys are missing: run `apt-get install debian-archive-keyring`"
            );
            let source = format!("deb [signed-by={KEYRING}] {} {name} main\n", mirror()?);
            write(&state.join("sources.list"), source)?;
            write(&state.join("status"), "")?;
        }
        Ok(Self {
            suite,
            state,
            _lock: lock,
        })
    }

    fn command(&self, program: &str) -> Command {
        let state = self.state.display();
        let mut options = vec![
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::Cache={state}"),
            "Acquire::Languages=none".to_owned(),
            "Acquire::Retries=3".to_owned(),
        ];
        if self.suite != Suite::Host {
            options.extend([
                format!("Dir::Etc::SourceList={state}/sources.list"),
                "Dir::Etc::SourceParts=-".to_owned(),
                format!("Dir::State::Status={state}/status"),
            ]);
        }
        if let Suite::Foreign(_, architecture) = self.suite {
            options.extend([
                format!("APT::Architecture={architecture}"),
                format!("APT::Architectures={architecture}"),
            ]);
        }
        let mut command = Command::new(program);
        command.env("LC_ALL", "C");
        command.args(options.iter().flat_map(|option| ["-o", option]));
        command
    }

    fn update(&self) -> Result<()> {
        // The machine's hooks would refresh its own caches from our lists.
        let hooks = self.state.join("no-hooks.conf");
        write(
            &hooks,
            "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n",
        )?;
        run(self.command("apt-get").arg("-c").arg(hooks).arg("update")).map(drop)
    }

    fn unpack(&self, packages: &[&str], root: &Path) -> Result<()> {
        let downloads = root.join(".downloads");
        fs::create_dir_all(&downloads)?;
        run(self
            .command("apt-get")
            .arg("download")
            .args(packages)
            .current_dir(&downloads))?;
        for package in fs::read_dir(&downloads)? {
            run(Command::new("dpkg-deb")
                .arg("--extract")
                .arg(package?.path())
                .arg(root))?;
        }
        Ok(fs::remove_dir_all(downloads)?)
    }
}

/// Debian's mirror, as this machine's apt knows it.
fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let sources = run(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format=$(REPO_URI) $(COMPONENT)",
    ]))?;
    let mirror = sources
        .lines()
        .filter_map(|line| line.strip_suffix("/ main"))
        .find(|uri| uri.ends_with("/debian") || uri.ends_with("/debian.list"));
    mirror
        .map(str::to_owned)
        .context("apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one")
}
