//! Packs the static daemon into an OCI archive. The same binary always gives the same bytes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::oci::{self, Archive};
use crate::{build, tools};

/// The chart's default image.
pub const NAME: &str = concat!("localhost/podip-observer:", env!("CARGO_PKG_VERSION"));

const MAX_BYTES: u64 = 25 << 20;

/// `cargo xtask image`: builds the daemon and writes `image/podip-observer.tar` in the target folder.
pub fn build() -> Result<PathBuf> {
    let archive = tools::target_dir().join("image/podip-observer.tar");
    pack(&build::release_daemon()?, NAME, &archive)?;
    let bytes = fs::read(&archive)?;
    tools::progress(format_args!(
        "{}: {NAME}, {:.1} MiB, sha256 {}",
        archive.display(),
        bytes.len() as f64 / f64::from(1 << 20),
        oci::sha256(&bytes)
    ));
    Ok(archive)
}

/// Writes the image `name`, which holds `daemon` and nothing else.
pub fn pack(daemon: &Path, name: &str, archive: &Path) -> Result<()> {
    let binary = fs::read(daemon).with_context(|| format!("cannot read {}", daemon.display()))?;
    let dynamic = needs_loader(&binary)
        .with_context(|| format!("{} is not a 64-bit ELF program", daemon.display()))?;
    ensure!(
        !dynamic,
        "{} is linked dynamically, and the image holds no libraries",
        daemon.display()
    );

    let mut layer = Archive::default();
    layer.directory("bin", 0o755)?;
    layer.file("bin/podip-observer", 0o755, &binary)?;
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
    oci::write_image(archive, name, &layer.finish()?, config)?;

    let size = fs::metadata(archive)?.len();
    ensure!(
        size < MAX_BYTES,
        "{} has {size} bytes, over the budget of {} MiB",
        archive.display(),
        MAX_BYTES >> 20
    );
    Ok(())
}

/// Whether a little-endian ELF64 file names a dynamic loader. `None` for anything else.
fn needs_loader(elf: &[u8]) -> Option<bool> {
    const PT_INTERP: u32 = 3;
    fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }

    elf.strip_prefix(b"\x7fELF\x02\x01")?;
    let headers = elf.get(usize::try_from(u64::from_le_bytes(field(elf, 0x20)?)).ok()?..)?;
    let header_size = usize::from(u16::from_le_bytes(field(elf, 0x36)?));
    let count = usize::from(u16::from_le_bytes(field(elf, 0x38)?));
    (0..count).try_fold(false, |found, index| {
        Some(found || u32::from_le_bytes(field(headers, index * header_size)?) == PT_INTERP)
    })
}

#[cfg(test)]
mod tests {
    use std::env;

    use super::*;

    /// An ELF header and one program header of type PT_LOAD.
    fn static_program() -> Vec<u8> {
        let mut elf = b"\x7fELF\x02\x01".to_vec();
        elf.resize(64 + 56, 0);
        (elf[0x20], elf[0x36], elf[0x38], elf[64]) = (64, 56, 1, 1);
        elf
    }

    /// Packs `program` from a folder of its own, and returns the archive.
    fn packed(folder: &str, program: &[u8]) -> Result<Vec<u8>> {
        let dir = env::temp_dir().join(format!("podip-image-{folder}-{}", std::process::id()));
        tools::write(&dir.join("program"), program)?;
        let archive = pack(&dir.join("program"), NAME, &dir.join("image.tar"))
            .and_then(|()| Ok(fs::read(dir.join("image.tar"))?));
        fs::remove_dir_all(dir)?;
        archive
    }

    #[test]
    fn the_archive_depends_on_the_binary_alone() -> Result<()> {
        let mut program = static_program();
        let first = packed("first", &program)?;
        assert!(first == packed("second", &program)?);
        for entry in tar::Archive::new(&first[..]).entries()? {
            assert_eq!(entry?.header().mtime()?, 0);
        }
        program.push(1);
        assert!(first != packed("changed", &program)?);
        Ok(())
    }

    #[test]
    fn a_binary_that_would_not_run_or_is_too_big_is_refused() -> Result<()> {
        let mut huge = static_program();
        huge.resize(MAX_BYTES as usize, 0);
        for (program, cause) in [
            (fs::read("/bin/sh")?, "linked dynamically"),
            (b"#!/bin/sh".to_vec(), "not a 64-bit ELF"),
            (static_program()[..66].to_vec(), "not a 64-bit ELF"),
            (huge, "over the budget"),
        ] {
            let error = packed("refused", &program).err().context(cause)?;
            assert!(error.to_string().contains(cause), "{error}");
        }
        Ok(())
    }
}
