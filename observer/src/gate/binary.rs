//! The plugin's file among the node's CNI plugins. It is never deleted, since a runtime tears a pod
//! down with the chain that set it up.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, BufReader, Read},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use observer_core::chain::PLUGIN;

const OWN: &str = "/proc/self/exe";

pub struct Binary {
    path: PathBuf,
    /// Of the file when it was last found to be this program.
    verified: Option<Stamp>,
}

type Stamp = (u64, i64, i64);

/// The explicit word that the gate is off. Plugins heed it while no daemon answers.
pub fn off_marker(binary: PathBuf) -> PathBuf {
    binary.with_file_name(format!("{PLUGIN}.off"))
}

impl Binary {
    pub fn new(bin_dir: &Path) -> Self {
        Self {
            path: bin_dir.join(PLUGIN),
            verified: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn off_marker(&self) -> PathBuf {
        off_marker(self.path.clone())
    }

    /// Writes only if the file differs, and atomically, since pods may be starting.
    pub fn install(&mut self) -> io::Result<()> {
        let stamp = |file: Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
        if self.verified.is_some() && self.verified == self.path.metadata().ok().map(stamp) {
            return Ok(());
        }
        if !self.is_this_program().unwrap_or(false) {
            let draft = self.path.with_file_name(format!(".{PLUGIN}.new"));
            let mut file = File::create(&draft)?;
            io::copy(&mut File::open(OWN)?, &mut file)?;
            file.set_permissions(Permissions::from_mode(0o755))?;
            file.sync_all()?;
            // A file that is open for writing cannot be executed.
            drop(file);
            fs::rename(draft, &self.path)?;
            File::open(self.path.with_file_name("."))?.sync_all()?;
        }
        self.verified = Some(stamp(self.path.metadata()?));
        Ok(())
    }

    fn is_this_program(&self) -> io::Result<bool> {
        let (own, installed) = (File::open(OWN)?, File::open(&self.path)?);
        let metadata = installed.metadata()?;
        let bytes = |file| BufReader::new(file).bytes().map_while(Result::ok);
        Ok(metadata.len() == own.metadata()?.len()
            && metadata.mode() & 0o100 != 0
            && bytes(own).eq(bytes(installed)))
    }
}
