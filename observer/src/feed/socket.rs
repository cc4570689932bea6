//! The socket file.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixSocket, UnixStream};

pub const DEFAULT_SOCKET: &str = "/run/podip-observer/observer.sock";

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("another daemon is serving {}; stop it, or choose another {}", .0.display(), .1)]
    InUse(PathBuf, &'static str),
    #[error("{} exists and is not a socket; remove it, or choose another {}", .0.display(), .1)]
    NotASocket(PathBuf, &'static str),
    #[error("cannot give {} to group {group}: {cause}; that takes CAP_CHOWN", path.display())]
    Group {
        path: PathBuf,
        group: u32,
        cause: io::Error,
    },
    #[error("cannot serve on {}: {cause}; choose another {flag}", path.display())]
    Io {
        path: PathBuf,
        flag: &'static str,
        cause: io::Error,
    },
    #[error("there is no group {0:?} in /etc/group; give its number")]
    UnknownGroup(String),
}

pub struct Socket {
    file: File,
    pub listener: UnixListener,
}

/// Removes the file when dropped, unless another has taken its place.
struct File {
    path: PathBuf,
    inode: u64,
}

impl Socket {
    /// `flag` is the command-line flag that set the path, for error messages.
    pub async fn bind(
        path: &Path,
        group: Option<u32>,
        flag: &'static str,
    ) -> Result<Self, SocketError> {
        let failed = |cause| SocketError::Io {
            path: path.to_owned(),
            flag,
            cause,
        };
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                return Err(SocketError::NotASocket(path.to_owned(), flag));
            }
            match UnixStream::connect(path).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    fs::remove_file(path).map_err(failed)?
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(failed(error));
                }
                _ => return Err(SocketError::InUse(path.to_owned(), flag)),
            }
        }
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .map_err(failed)?;

        // Nobody can connect before `listen`, so the mode is in force from the first moment.
        let socket = UnixSocket::new_stream()
            .and_then(|socket| socket.bind(path).map(|()| socket))
            .map_err(failed)?;
        let file = File {
            path: path.to_owned(),
            inode: path.metadata().map_err(failed)?.ino(),
        };
        let mode = if group.is_some() { 0o660 } else { 0o600 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).map_err(failed)?;
        if let Some(group) = group {
            chown(path, None, Some(group)).map_err(|cause| SocketError::Group {
                path: path.to_owned(),
                group,
                cause,
            })?;
        }
        let listener = socket.listen(1024).map_err(failed)?;
        Ok(Self { file, listener })
    }

    pub fn is_in_place(&self) -> bool {
        self.file.is_in_place()
    }
}

impl File {
    /// Comparing inodes is safe, since the inode cannot be reused while the socket is bound.
    fn is_in_place(&self) -> bool {
        (self.path.metadata()).is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.is_in_place() {
            // If this fails, the next start replaces the file.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A group's number or name.
pub fn parse_group(text: &str) -> Result<u32, SocketError> {
    let text = text.trim();
    let by_name = || {
        let groups = fs::read_to_string("/etc/group").ok()?;
        let line = groups
            .lines()
            .find(|line| line.split(':').next() == Some(text))?;
        line.split(':').nth(2)?.parse().ok()
    };
    text.parse()
        .ok()
        .or_else(by_name)
        .ok_or_else(|| SocketError::UnknownGroup(text.to_owned()))
}
