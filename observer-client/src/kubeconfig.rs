//! Loads the apiserver's address and the credentials.

use std::{
    env,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use kube::config::{Config, InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("no apiserver credentials; pass --kubeconfig, or run in a pod with a service account")]
    None,
    #[error("cannot use the kubeconfig {}: {cause}", path.display())]
    File {
        path: PathBuf,
        cause: Box<KubeconfigError>,
    },
    #[error("cannot use the pod's service account: {0}; mount its token, or pass --kubeconfig")]
    InCluster(#[from] InClusterError),
}

/// What the command line says about reaching the apiserver.
#[derive(Clone, Copy, Default)]
pub struct Target<'a> {
    /// It may list several files, as `$KUBECONFIG` may.
    pub kubeconfig: Option<&'a Path>,
    pub context: Option<&'a str>,
    pub apiserver: Option<&'a http::Uri>,
    /// Whether to fall back to `~/.kube/config`. The daemon and the webhook do not, so that they
    /// never use their operator's credentials.
    pub reads_home: bool,
}

impl Target<'_> {
    pub fn kubeconfig(self) -> Option<PathBuf> {
        let variable = || {
            env::var_os("KUBECONFIG")
                .filter(|paths| !paths.is_empty())
                .map(PathBuf::from)
        };
        let at_home = || {
            Some(env::home_dir()?.join(".kube/config"))
                .filter(|file| self.reads_home && file.exists())
        };
        self.kubeconfig
            .map(Path::to_owned)
            .or_else(variable)
            .or_else(at_home)
    }

    pub async fn load(self) -> Result<Config, ConfigError> {
        let mut config = match self.kubeconfig() {
            Some(path) => self.read(&path).await.map_err(|cause| ConfigError::File {
                path,
                cause: cause.into(),
            })?,
            None if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Config::incluster()?,
            None => return Err(ConfigError::None),
        };
        if let Some(url) = self.apiserver {
            config.cluster_url = url.clone();
        }
        Ok(config)
    }

    async fn read(self, paths: &Path) -> Result<Config, KubeconfigError> {
        let options = KubeConfigOptions {
            context: self.context.map(str::to_owned),
            ..KubeConfigOptions::default()
        };
        Config::from_custom_kubeconfig(merge_files(paths.as_os_str())?, &options).await
    }
}

/// Like kubectl, it skips the missing files of a list, unless all are missing.
fn merge_files(paths: &OsStr) -> Result<Kubeconfig, KubeconfigError> {
    let (mut merged, mut missing) = (None::<Kubeconfig>, None);
    for path in env::split_paths(paths).filter(|path| !path.as_os_str().is_empty()) {
        match Kubeconfig::read_from(path) {
            Err(KubeconfigError::ReadConfig(cause, path))
                if cause.kind() == io::ErrorKind::NotFound =>
            {
                missing.get_or_insert(KubeconfigError::ReadConfig(cause, path));
            }
            next => merged = Some(merged.unwrap_or_default().merge(next?)?),
        }
    }
    match (merged, missing) {
        (None, Some(missing)) => Err(missing),
        (merged, _) => Ok(merged.unwrap_or_default()),
    }
}
