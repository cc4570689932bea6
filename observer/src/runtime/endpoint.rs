//! Parses a socket's address, and decides whether the process behind it can be taken for the
//! runtime.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no unix socket; give a path, with or without unix://")]
pub struct NotUnix(String);

pub fn parse_endpoint(text: &str) -> Result<PathBuf, NotUnix> {
    let text = text.trim();
    let path = text
        .strip_prefix("unix://")
        .or(text.strip_prefix("unix:"))
        .unwrap_or(text);
    if path.is_empty() || path.contains("://") {
        return Err(NotUnix(text.to_owned()));
    }
    Ok(path.into())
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
    use std::path::Path;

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
