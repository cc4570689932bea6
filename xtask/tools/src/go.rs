//! Builds Go programs: the examples in `api`, and other projects' for the lab.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cached, conda, lock, progress, run, target_dir, which, workspace};

/// The oldest release that the `go.mod` files accept.
const GO_RELEASE: (u32, u32) = (1, 26);

/// Builds one of `api/examples` as a static binary.
pub fn example(name: &str) -> Result<PathBuf> {
    let binary = output_dir().join(name);
    // Tests build side by side, and none may run a binary that another is still writing.
    let _lock = lock(&binary.with_extension("lock"))?;
    let mut go = Go::find()?.command(&example_dir(name));
    run(go.args(["build", "-ldflags=-s", "-o"]).arg(&binary))?;
    Ok(binary)
}

/// Builds the program `PACKAGE@VERSION` as it is published, once, into the cache's folder `name`.
pub fn install(name: &str, package: &str) -> Result<PathBuf> {
    install_with(name, package, "local")
}

/// For a program that needs a newer Go than ours. Go fetches `toolchain` as it does a module.
pub fn install_with(name: &str, package: &str, toolchain: &str) -> Result<PathBuf> {
    let dir = cached(name, package, |dir| {
        progress(format_args!("building {package}, which takes minutes"));
        let mut go = Go::find()?.command(dir);
        run(go
            .args(["install", "-ldflags=-s", package])
            .env("GOTOOLCHAIN", toolchain)
            .env("GOBIN", dir.join("bin")))
        .map(drop)
    })?;
    let program = fs::read_dir(dir.join("bin"))?.next();
    Ok(program
        .with_context(|| format!("{package} is not a program"))??
        .path())
}

pub fn api() -> PathBuf {
    workspace().join("api")
}

pub fn example_dir(name: &str) -> PathBuf {
    api().join("examples").join(name)
}

pub fn output_dir() -> PathBuf {
    target_dir().join("go")
}

pub struct Go {
    pub root: PathBuf,
}

impl Go {
    /// The machine's Go if it is new enough, else conda-forge's.
    pub fn find() -> Result<Go> {
        let installed = which("go")
            .and_then(|go| run(Command::new(go).args(["env", "GOVERSION", "GOROOT"])).ok());
        let root = match installed.as_deref().and_then(|env| env.split_once('\n')) {
            Some((version, root)) if release(version) >= Some(GO_RELEASE) => root.trim().into(),
            _ => {
                let (major, minor) = GO_RELEASE;
                conda("go", &[&format!("go-nocgo={major}.{minor}")])?.join("go")
            }
        };
        Ok(Go { root })
    }

    /// One environment for every step, so that they share the build cache.
    pub fn command(&self, module: &Path) -> Command {
        let mut go = Command::new(self.root.join("bin/go"));
        go.current_dir(module)
            .env("GOROOT", &self.root)
            .env("GOWORK", "off")
            .env("CGO_ENABLED", "0")
            // A lab test has it set, but a build should use every processor.
            .env_remove("GOMAXPROCS");
        go
    }
}

fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version
        .strip_prefix("go")?
        .split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers() {
        assert!(release("go1.9.7") < release("go1.26rc1"));
        assert_eq!(release("go1.26.8"), Some((1, 26)));
        assert_eq!(release("devel"), None);
    }
}
