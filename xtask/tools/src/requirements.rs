//! What a task needs from the machine. All that is missing is named at once, before any work.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{run, which};

#[derive(Clone, Copy)]
pub enum Need {
    Root,
    Apt,
    Conda,
    /// A program, and the Debian package that brings it.
    Program(&'static str, &'static str),
    /// A subcommand of cargo, and the rustup component that brings it.
    Cargo(&'static str, &'static str),
}

pub const IP: Need = Need::Program("ip", "iproute2");
pub const GIT: Need = Need::Program("git", "git");
pub const LAB: [Need; 4] = [Need::Root, Need::Apt, Need::Conda, IP];

impl Need {
    pub fn is_met(self) -> bool {
        match self {
            Self::Root => rustix::process::geteuid().is_root(),
            Self::Apt => which("apt-get").and(which("dpkg-deb")).is_some(),
            Self::Conda => conda_installer().is_some(),
            Self::Program(program, _) => which(program).is_some(),
            Self::Cargo(task, _) => run(Command::new("cargo").args([task, "--version"])).is_ok(),
        }
    }

    fn cure(self) -> String {
        match self {
            Self::Root => "root: run `sudo -E env \"PATH=$PATH\" cargo xtask ...`".into(),
            Self::Apt => "apt-get: use Debian or a derivative, or a virtual machine of one".into(),
            Self::Conda => "micromamba, mamba or conda: put one of them on PATH".into(),
            Self::Program(program, package) => {
                format!("{program}: run `apt-get install {package}`")
            }
            Self::Cargo(task, component) => {
                format!("cargo {task}: run `rustup component add {component}`")
            }
        }
    }
}

pub fn check(needs: &[Need]) -> Result<()> {
    let missing: String = (needs.iter())
        .filter(|need| !need.is_met())
        .map(|need| format!("\n  {}", need.cure()))
        .collect();
    if !missing.is_empty() {
        bail!("this task needs{missing}");
    }
    Ok(())
}

/// Where the program that `need` asks for is.
pub fn locate(need: Need) -> Result<PathBuf> {
    let found = match need {
        Need::Conda => conda_installer(),
        Need::Program(program, _) => which(program),
        _ => None,
    };
    found.with_context(|| format!("this task needs {}", need.cure()))
}

fn conda_installer() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(which)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_that_is_missing_is_named_with_its_cure() {
        let needs = [
            Need::Program("no-such-program", "its-package"),
            Need::Program("sh", "dash"),
            Need::Cargo("no-such-task", "its-component"),
        ];
        assert_eq!(
            check(&needs).map_err(|error| error.to_string()),
            Err("this task needs\n  \
                 no-such-program: run `apt-get install its-package`\n  \
                 cargo no-such-task: run `rustup component add its-component`"
                .into())
        );
    }
}
