//! Packs the static daemon into an OCI archive. The same binary always gives the same bytes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::LittleEndian;
use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use serde_json::json;

use crate::oci::{self, Archive};
use crate::{Architecture, build, progress};

/// The chart's default image.
pub const NAME: &str = concat!("localhost/podip-observer:", env!("CARGO_PKG_VERSION"));

/// What one node has to pull.
const MAX_BYTES: usize = 25 << 20;

/// Builds the daemon for each architecture, and writes the image to `archive`.
pub fn build(architectures: &BTreeSet<Architecture>, archive: &Path) -> Result<()> {
    let daemons: Result<Vec<_>> = (architectures.iter().copied())
        .map(build::release_daemon)
        .collect();
    pack(&daemons?, NAME, archive)?;
    let bytes = fs::read(archive)?;
    progress(format_args!(
        "{}: {NAME}, {:.1} MiB, sha256 {}",
        archive.display(),
        bytes.len() as f64 / f64::from(1 << 20),
        oci::sha256(&bytes)
    ));
    Ok(())
}

/// Writes the image `name`. For each of `daemons`' architectures it holds that and nothing else.
pub fn pack(daemons: &[PathBuf], name: &str, archive: &Path) -> Result<()> {
    let layers: Result<Vec<_>> = (daemons.iter())
        .map(|daemon| layer(daemon).with_context(|| format!("cannot pack {}", daemon.display())))
        .collect();
    // Keep the Dockerfile in step.
    let config = json!({
        "Entrypoint": ["/bin/podip-observer"],
        "Cmd": ["run"],
        "Env": ["PATH=/bin"],
        "Labels": {
            "org.opencontainers.image.title": "podip-observer",
            "org.opencontainers.image.version": env!("CARGO_PKG_VERSION"),
            "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
        },
    });
    oci::write_image(archive, name, &layers?, &config)
}

fn layer(daemon: &Path) -> Result<(Architecture, Vec<u8>)> {
    let binary = fs::read(daemon)?;
    ensure!(
        binary.len() < MAX_BYTES,
        "it is over the budget of {} MiB",
        MAX_BYTES >> 20
    );
    let (header, segments) = FileHeader64::parse(&*binary)
        .and_then(|header| Ok((header, header.program_headers(LittleEndian, &*binary)?)))
        .context("it is not a 64-bit ELF program")?;
    ensure!(
        segments
            .iter()
            .all(|it| it.p_type(LittleEndian) != PT_INTERP),
        "it is linked dynamically, and the image holds no libraries"
    );
    let architecture = match header.e_machine(LittleEndian) {
        EM_X86_64 => Architecture::Amd64,
        EM_AARCH64 => Architecture::Arm64,
        _ => anyhow::bail!("it is for neither amd64 nor arm64"),
    };
    let mut layer = Archive::default();
    layer.directory("bin", 0o755)?;
    layer.file("bin/podip-observer", 0o755, &binary)?;
    Ok((architecture, layer.finish()?))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::env;
    use std::io::Read;

    use serde_json::Value;

    use super::*;

    const X86_64: u8 = 62;
    const AARCH64: u8 = 183;

    /// An ELF header and one program header of type PT_LOAD.
    fn static_program(machine: u8) -> Vec<u8> {
        let mut elf = b"\x7fELF\x02\x01\x01".to_vec();
        elf.resize(64 + 56, 0);
        (elf[0x12], elf[0x20], elf[0x36], elf[0x38], elf[64]) = (machine, 64, 56, 1, 1);
        elf
    }

    /// Packs `programs` from a folder of their own, and returns the archive.
    fn packed(folder: &str, programs: &[&[u8]]) -> Result<Vec<u8>> {
        let dir = env::temp_dir().join(format!("podip-image-{folder}-{}", std::process::id()));
        let mut paths = Vec::new();
        for (number, program) in programs.iter().enumerate() {
            paths.push(dir.join(number.to_string()));
            crate::write(&paths[number], program)?;
        }
        let archive = pack(&paths, NAME, &dir.join("image.tar"))
            .and_then(|()| Ok(fs::read(dir.join("image.tar"))?));
        fs::remove_dir_all(dir)?;
        archive
    }

    fn files(archive: &[u8]) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            assert_eq!(entry.header().mtime()?, 0);
            let name = entry.path()?.display().to_string();
            entry.read_to_end(files.entry(name).or_default())?;
        }
        Ok(files)
    }

    #[test]
    fn the_archive_depends_on_the_binary_alone() -> Result<()> {
        let mut program = static_program(X86_64);
        let first = packed("first", &[&program])?;
        assert!(first == packed("second", &[&program])?);
        program.push(1);
        assert!(first != packed("changed", &[&program])?);
        Ok(())
    }

    #[test]
    fn one_index_leads_each_architecture_to_its_own_binary() -> Result<()> {
        let programs = [static_program(X86_64), static_program(AARCH64)];
        let archive = files(&packed("both", &[&programs[0], &programs[1]])?)?;
        let blob = |descriptor: &Value| {
            let digest = descriptor["digest"].as_str().unwrap_or_default();
            &archive[&format!("blobs/{}", digest.replace(':', "/"))]
        };
        let follow = |descriptor: &Value| serde_json::from_slice::<Value>(blob(descriptor));

        let top: Value = serde_json::from_slice(&archive["index.json"])?;
        assert_eq!(top["manifests"].as_array().map(Vec::len), Some(1));
        let index = follow(&top["manifests"][0])?;
        assert_eq!(
            index["mediaType"],
            "application/vnd.oci.image.index.v1+json"
        );
        for (number, architecture) in ["amd64", "arm64"].into_iter().enumerate() {
            let entry = &index["manifests"][number];
            assert_eq!(
                entry["platform"],
                json!({"os": "linux", "architecture": architecture})
            );
            let manifest = follow(entry)?;
            assert_eq!(follow(&manifest["config"])?["architecture"], architecture);
            let layer = files(blob(&manifest["layers"][0]))?;
            assert_eq!(layer["bin/podip-observer"], programs[number]);
        }
        Ok(())
    }

    #[test]
    fn a_binary_that_would_not_run_or_is_too_big_is_refused() -> Result<()> {
        let mut huge = static_program(X86_64);
        huge.resize(25 << 20, 0);
        for (program, cause) in [
            (fs::read("/bin/sh")?, "linked dynamically"),
            (b"#!/bin/sh".to_vec(), "not a 64-bit ELF"),
            (static_program(X86_64)[..66].to_vec(), "not a 64-bit ELF"),
            (static_program(3), "neither amd64 nor arm64"),
            (huge, "over the budget"),
        ] {
            let error = packed("refused", &[&program]).err().context(cause)?;
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        Ok(())
    }
}
