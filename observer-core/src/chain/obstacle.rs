//! Why the gate cannot join the CNI chain, and what to do about it.

use super::CNI_VERSIONS;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "{0} holds no CNI configuration; install the CNI, or name its directory with --cni-conf-dir"
    )]
    NoList(String),
    #[error(
        "{file} is not a CNI configuration: {cause}; the gate joins once its owner has mended it"
    )]
    Malformed { file: String, cause: String },
    #[error(
        "{0} configures a lone plugin, which the gate cannot be chained to, so pods can pass; have its owner write a .conflist in its place (thin Multus does with --cni-version=1.0.0)"
    )]
    LonePlugin(String),
    #[error(
        "{file} has the cniVersion {version:?}, which the gate does not speak; set one of {}",
        CNI_VERSIONS.join(", ")
    )]
    Version { file: String, version: String },
    #[error(
        "the runtime does not look for plugins in {directory}; set --cni-bin-dir to the directory that holds {plugin}"
    )]
    BinDir { directory: String, plugin: String },
    #[error(
        "{0} is lost at a reboot, after which the gate's entry would fail every pod; move it to persistent storage"
    )]
    VolatileBinDir(String),
    #[error("cannot write to {directory}: {cause}; make it writable")]
    Unwritable { directory: String, cause: String },
    #[error(
        "the gate's entry in {file} differs from the daemon's settings; make it {entry} in the template that the CNI writes that file from"
    )]
    OtherEntry { file: String, entry: String },
}
