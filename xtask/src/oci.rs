//! Writes reproducible one-layer OCI image archives without a container engine.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::tools;

/// A tar archive whose entries belong to root and carry no time.
pub struct Archive(tar::Builder<Vec<u8>>);

impl Default for Archive {
    fn default() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }
}

impl Archive {
    pub fn file(&mut self, path: &str, mode: u32, data: &[u8]) -> Result<()> {
        let mut header = header(EntryType::Regular, mode, data.len());
        Ok(self.0.append_data(&mut header, path, data)?)
    }

    pub fn directory(&mut self, path: &str, mode: u32) -> Result<()> {
        let mut header = header(EntryType::Directory, mode, 0);
        Ok(self.0.append_data(&mut header, path, &[][..])?)
    }

    pub fn symlink(&mut self, path: &str, target: &str) -> Result<()> {
        let mut header = header(EntryType::Symlink, 0o777, 0);
        Ok(self.0.append_link(&mut header, path, target)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.0.into_inner()?)
    }

    /// Adds a content-addressed blob and returns its descriptor.
    fn blob(&mut self, kind: &str, data: &[u8]) -> Result<Value> {
        let digest = sha256(data);
        self.file(&format!("blobs/sha256/{digest}"), 0o644, data)?;
        Ok(json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{digest}"),
            "size": data.len(),
        }))
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub fn sha256(data: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, data);
    digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Writes the image `name` for this machine's architecture. `config` holds `Entrypoint`, `Env` etc.
pub fn write_image(path: &Path, name: &str, layer: &[u8], config: Value) -> Result<()> {
    let mut archive = Archive::default();
    let layer = archive.blob("layer.v1.tar", layer)?;
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = archive.blob("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config,
        "layers": [layer],
    });
    let mut manifest = archive.blob("manifest.v1+json", manifest.to_string().as_bytes())?;
    let tag = name.rsplit(':').next();
    manifest["annotations"] =
        json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
    // `docker load` reads this file in place of the index.
    let blob_path = |blob: &Value| {
        Some(format!(
            "blobs/{}",
            blob["digest"].as_str()?.replace(':', "/")
        ))
    };
    let docker =
        json!([{"Config": blob_path(&config), "Layers": [blob_path(&layer)], "RepoTags": [name]}]);
    archive.file("manifest.json", 0o644, docker.to_string().as_bytes())?;
    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    archive.file("index.json", 0o644, index.to_string().as_bytes())?;
    archive.file("oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    tools::write(path, archive.finish()?)
}
