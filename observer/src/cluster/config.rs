//! Where the apiserver is, and who we are.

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

/// `kubeconfig` may list several files, as `$KUBECONFIG` may.
pub async fn load_config(
    kubeconfig: Option<&Path>,
    apiserver: Option<&http::Uri>,
) -> Result<Config, ConfigError> {
    let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let mut config = match kubeconfig.map(Path::as_os_str).or(variable.as_deref()) {
        Some(paths) => from_files(paths).await.map_err(|cause| ConfigError::File {
            path: paths.into(),
            cause: cause.into(),
        })?,
        None if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Config::incluster()?,
        None => return Err(ConfigError::None),
    };
    if let Some(url) = apiserver {
        config.cluster_url = url.clone();
    }
    Ok(config)
}

async fn from_files(paths: &OsStr) -> Result<Config, KubeconfigError> {
    Config::from_custom_kubeconfig(merge_files(paths)?, &KubeConfigOptions::default()).await
}

/// Like kubectl, it skips the missing files of a list, unless all are missing.
pub fn merge_files(paths: &OsStr) -> Result<Kubeconfig, KubeconfigError> {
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
