//! Fetches and runs outside programs. Whatever is fetched is unpacked into the cache folder, never
//! installed.

mod conda;
mod debian;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};

pub use conda::conda;
pub use debian::{
    Suite, Unpacked, debian, debian_package_names, debian_self_contained, debian_with_dependencies,
};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo's target folder.
pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// `$XDG_CACHE_HOME/podip-observer`, else `~/.cache/podip-observer`.
pub fn cache_dir() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .unwrap_or_else(env::temp_dir)
        .join("podip-observer")
}

/// Returns the cache's folder `name`, after `fill` has filled it once for this `recipe`.
///
/// Concurrent callers wait for each other. A folder left half-filled, or filled for another
/// recipe, is emptied first.
pub fn cached(name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    cached_in(&cache_dir(), name, recipe, fill)
}

fn cached_in(
    cache: &Path,
    name: &str,
    recipe: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let dir = cache.join(name);
    let stamp = dir.join(".recipe");
    let _lock = lock(&cache.join("locks").join(name))?;
    if fs::read_to_string(&stamp).is_ok_and(|filled| filled == recipe) {
        return Ok(dir);
    }
    if dir.exists() {
        fs::remove_dir_all(&dir).with_context(|| format!("cannot empty {}", dir.display()))?;
    }
    fs::create_dir_all(&dir)?;
    fill(&dir)?;
    write(&stamp, recipe)?;
    Ok(dir)
}

/// Takes an exclusive lock, which lasts as long as the returned file.
pub fn lock(path: &Path) -> Result<File> {
    write(path, "")?;
    let file = File::open(path)?;
    file.lock()?;
    Ok(file)
}

/// Writes a file, creating its folder.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Tells the user what is taking their time, also from a test whose output is captured.
pub fn progress(message: impl fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "==> {message}");
}

/// Runs a command and returns its output. A failure carries everything that it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "`{}` failed ({}):\n{stdout}{}",
        describe(command),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout.into_owned())
}

/// Runs a command with its output on the terminal.
pub fn run_visibly(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(
        status.success(),
        "`{}` failed ({status})",
        describe(command)
    );
    Ok(())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}

/// Cargo, in the root of the checkout.
pub fn cargo() -> Command {
    cargo_at(
        env::var_os("CARGO")
            .unwrap_or_else(|| "cargo".into())
            .as_ref(),
    )
}

pub fn cargo_at(program: &Path) -> Command {
    let mut cargo = Command::new(program);
    cargo.current_dir(workspace());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Finds a program on `PATH` or in the system folders that `PATH` often lacks.
pub fn which(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

/// Finds a program that the machine must have, or names the package that brings it.
pub fn require(program: &str, package: &str) -> Result<PathBuf> {
    which(program).with_context(|| format!("{program} is missing: run `apt-get install {package}`"))
}

pub fn require_root() -> Result<()> {
    // SAFETY: geteuid has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        bail!("the lab needs root: run `sudo -E env \"PATH=$PATH\" cargo xtask ...`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_filled_once_per_recipe_and_again_after_a_failure() -> Result<()> {
        let cache = env::temp_dir().join(format!("podip-cache-test-{}", std::process::id()));
        let half = |dir: &Path| write(&dir.join("half"), "").and_then(|()| bail!("cut off"));
        assert!(cached_in(&cache, "tool", "1", half).is_err());

        let dir = cached_in(&cache, "tool", "1", |dir| write(&dir.join("one"), ""))?;
        assert!(dir.join("one").exists() && !dir.join("half").exists());
        cached_in(&cache, "tool", "1", |_| bail!("filled twice"))?;

        cached_in(&cache, "tool", "2", |dir| write(&dir.join("two"), ""))?;
        assert!(dir.join("two").exists() && !dir.join("one").exists());
        Ok(fs::remove_dir_all(cache)?)
    }
}
