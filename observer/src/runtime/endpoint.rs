//! Finding the CRI socket, and judging its peer.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

/// k3s and k0s come first: their nodes often have Docker's containerd too, which serves no CRI.
const USUAL_SOCKETS: [&str; 6] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/var/run/crio/crio.sock",
    "/var/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
];

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error("{0:?} is no unix socket; give a path, with or without unix://")]
    NotUnix(String),
    #[error("found no CRI socket at {}; pass --cri-socket, and in a pod mount the socket's directory", USUAL_SOCKETS.join(", "))]
    NoneFound,
    #[error("the directory of the CRI socket {} does not exist; correct --cri-socket, and in a pod mount that directory", .0.display())]
    NoDirectory(PathBuf),
    #[error("{} is not a socket; set --cri-socket to kubelet's --container-runtime-endpoint", .0.display())]
    NotASocket(PathBuf),
}

pub fn parse_endpoint(text: &str) -> Result<PathBuf, EndpointError> {
    let text = text.trim();
    let path = text
        .strip_prefix("unix://")
        .or(text.strip_prefix("unix:"))
        .unwrap_or(text);
    if path.is_empty() || path.contains("://") {
        return Err(EndpointError::NotUnix(text.to_owned()));
    }
    Ok(path.into())
}

/// A socket that is missing from an existing directory is taken for a runtime that is not up yet.
pub fn locate(given: Option<&Path>) -> Result<PathBuf, EndpointError> {
    let variable = std::env::var("CONTAINER_RUNTIME_ENDPOINT")
        .ok()
        .filter(|text| !text.is_empty());
    let socket = match (given, variable) {
        (Some(path), _) => path.to_owned(),
        (None, Some(text)) => parse_endpoint(&text)?,
        (None, None) => {
            let usual = || USUAL_SOCKETS.iter().map(Path::new);
            let has_own_directory = |path: &&Path| {
                path.parent()
                    .is_some_and(|d| d.is_dir() && !d.ends_with("run"))
            };
            let found = usual()
                .find(|path| path.exists())
                .or_else(|| usual().find(has_own_directory));
            found.ok_or(EndpointError::NoneFound)?.to_owned()
        }
    };
    match socket.metadata() {
        Ok(metadata) if !metadata.file_type().is_socket() => Err(EndpointError::NotASocket(socket)),
        Err(_) if !socket.with_file_name(".").is_dir() => Err(EndpointError::NoDirectory(socket)),
        _ => Ok(socket),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum UnusablePeer {
    #[error("the runtime is outside this PID namespace; give the daemon's pod hostPID")]
    Invisible,
    #[error(
        "the socket's peer is PID 1, as with cri-dockerd and other socket-activated runtimes, and every orphan is its child"
    )]
    Init,
}

pub fn runtime_pid(pid: u32) -> Result<u32, UnusablePeer> {
    match pid {
        0 => Err(UnusablePeer::Invisible),
        1 => Err(UnusablePeer::Init),
        pid => Ok(pid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_is_optional() {
        for text in [
            "/run/a.sock",
            "unix:///run/a.sock",
            "unix:/run/a.sock",
            " /run/a.sock\r\n",
        ] {
            assert_eq!(parse_endpoint(text).unwrap(), Path::new("/run/a.sock"));
        }
        assert!(parse_endpoint("tcp://localhost:1").is_err());
    }

    #[test]
    fn init_and_invisible_peers_are_not_believed() {
        assert_eq!(
            [0, 1, 2].map(runtime_pid),
            [Err(UnusablePeer::Invisible), Err(UnusablePeer::Init), Ok(2)]
        );
    }
}
