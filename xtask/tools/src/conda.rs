//! Programs from conda-forge.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::requirements::{self, Need};
use crate::{cache_dir, cached, lock, progress, run};

/// Returns an environment that holds `packages` (`name` or `name=version`), with programs in `bin`.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let recipe = packages.join(" ");
    cached(name, &recipe, |prefix| {
        let installer = requirements::locate(Need::Conda)?;
        progress(format_args!("fetching {recipe} from conda-forge"));
        // Installers refuse a folder that exists, and do not share their downloads safely.
        fs::remove_dir(prefix)?;
        let _lock = lock(&cache_dir().join("locks/conda-packages"))?;
        run(Command::new(installer)
            .env("CONDA_PKGS_DIRS", cache_dir().join("conda-packages"))
            .args(["create", "--yes", "--quiet", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .args(packages))?;
        Ok(())
    })
}
