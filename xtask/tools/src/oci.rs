//! Writes reproducible one-layer OCI image archives without a container engine.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header, HeaderMode};

use crate::{Architecture, write};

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

    /// Adds everything below `root`.
    pub fn tree(&mut self, root: &Path) -> Result<()> {
        self.0.mode(HeaderMode::Deterministic);
        self.0.follow_symlinks(false);
        Ok(self.0.append_dir_all("", root)?)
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

    /// Adds a manifest or an index, and returns its descriptor.
    fn document(&mut self, kind: &str, mut fields: Value) -> Result<Value> {
        fields["schemaVersion"] = 2.into();
        fields["mediaType"] = format!("application/vnd.oci.image.{kind}.v1+json").into();
        self.blob(&format!("{kind}.v1+json"), fields.to_string().as_bytes())
    }

    /// `docker load` reads this file in place of the index. It has room for one architecture.
    fn describe_for_docker(&mut self, name: &str, config: &Value, layer: &Value) -> Result<()> {
        let path = |blob: &Value| {
            Some(format!(
                "blobs/{}",
                blob["digest"].as_str()?.replace(':', "/")
            ))
        };
        let images = json!([{"Config": path(config), "Layers": [path(layer)], "RepoTags": [name]}]);
        self.file("manifest.json", 0o644, images.to_string().as_bytes())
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
    hex::encode(Sha256::digest(data))
}

/// Writes the image `name`, with one layer for each architecture. `config` holds `Entrypoint`,
/// `Env` and so on.
pub fn write_image(
    path: &Path,
    name: &str,
    layers: &[(Architecture, Vec<u8>)],
    config: &Value,
) -> Result<()> {
    let mut archive = Archive::default();
    let mut manifests = Vec::new();
    for (architecture, layer) in layers {
        let layer = archive.blob("layer.v1.tar", layer)?;
        let platform = json!({"architecture": architecture.to_string(), "os": "linux"});
        let mut described = platform.clone();
        described["config"] = config.clone();
        described["rootfs"] = json!({"type": "layers", "diff_ids": [layer["digest"]]});
        let config = archive.blob("config.v1+json", described.to_string().as_bytes())?;
        if manifests.is_empty() {
            archive.describe_for_docker(name, &config, &layer)?;
        }
        let mut manifest =
            archive.document("manifest", json!({"config": config, "layers": [layer]}))?;
        manifest["platform"] = platform;
        manifests.push(manifest);
    }

    let mut image = match manifests.as_mut_slice() {
        [only] => only.take(),
        _ => archive.document("index", json!({"manifests": manifests}))?,
    };
    let tag = name.rsplit(':').next();
    image["annotations"] =
        json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
    let index = json!({"schemaVersion": 2, "manifests": [image]});
    archive.file("index.json", 0o644, index.to_string().as_bytes())?;
    archive.file("oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    write(path, archive.finish()?)
}
