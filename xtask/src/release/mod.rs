//! `cargo xtask release`: every file that a release is made of. One commit gives the same bytes
//! from any folder and at any time.

mod sbom;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use tools::chart::{self, NAME};
use tools::oci::{Archive, sha256};
use tools::{Architecture, build, image, write};

use crate::deploy;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
pub struct Arguments {
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        default_value = "amd64,arm64"
    )]
    platforms: Vec<Architecture>,
    /// An empty or new folder to write to [default: dist in the target folder, emptied first]
    #[arg(long)]
    output: Option<PathBuf>,
}

pub fn run(Arguments { platforms, output }: Arguments) -> Result<()> {
    let folder = empty_folder(output)?;
    let platforms = BTreeSet::from_iter(platforms);
    let file = |ending: &str| folder.join(format!("{NAME}-{VERSION}{ending}"));
    deploy::check_versions()?;

    for &architecture in &platforms {
        let binary = file(&format!("-linux-{architecture}"));
        write(&binary, fs::read(build::release_daemon(architecture)?)?)?;
        fs::set_permissions(binary, Permissions::from_mode(0o755))?;
    }
    image::build(&platforms, &file("-image.tar"))?;
    write(&file(".tgz"), packaged_chart()?)?;
    fs::copy(chart::path("podip-observer.yaml"), file(".yaml"))?;
    write(
        &file(".cdx.json"),
        format!("{:#}\n", sbom::build(&platforms)?),
    )?;

    let mut checksums = String::new();
    for path in files_below(&folder)? {
        let name = path.strip_prefix(&folder)?.display();
        checksums += &format!("{}  {name}\n", sha256(&fs::read(&path)?));
    }
    write(&folder.join("SHA256SUMS"), &checksums)?;
    println!("{}:\n{checksums}", folder.display());
    Ok(())
}

/// Only the default folder is ours to empty.
fn empty_folder(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let own = tools::target_dir().join("dist");
    if chosen.is_none() && own.exists() {
        fs::remove_dir_all(&own)?;
    }
    let folder = chosen.unwrap_or(own);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        fs::read_dir(&folder)?.next().is_none(),
        "{} is not empty: name a new folder with --output",
        folder.display()
    );
    Ok(folder)
}

/// What `helm package` makes, without the times that it records.
fn packaged_chart() -> Result<Vec<u8>> {
    let (source, mut archive) = (chart::path("chart"), Archive::default());
    for path in files_below(&source)? {
        let name = Path::new(NAME).join(path.strip_prefix(&source)?);
        archive.file(&name.to_string_lossy(), 0o644, &fs::read(&path)?)?;
    }
    let mut packed = GzEncoder::new(Vec::new(), Compression::best());
    packed.write_all(&archive.finish()?)?;
    Ok(packed.finish()?)
}

/// In the order of their names.
fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        files.extend(entry.file_type().is_file().then(|| entry.into_path()));
    }
    Ok(files)
}
