//! The checkout, and the cache beside it.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.ancestors().nth(2).unwrap_or(own)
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

#[cfg(test)]
mod tests {
    use anyhow::bail;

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
