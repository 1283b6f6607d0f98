//! The connection to the API server.

use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::{Error, explain};

/// Finds the cluster as kubectl does, or from the pod. A kubeconfig that is named but unusable is an error,
/// and never a reason to fall back to another cluster.
pub async fn connect(kubeconfig: Option<&std::path::Path>, context: Option<&str>) -> Result<Client, Error> {
    let unusable = |cause: &dyn std::error::Error| Error::Config(explain(cause));
    let set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let mut config =
        if kubeconfig.is_none() && context.is_none() && !set("KUBECONFIG") && set("KUBERNETES_SERVICE_HOST") {
            Config::incluster().map_err(|cause| unusable(&cause))?
        } else {
            let file =
                kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|cause| unusable(&cause))?;
            let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
            Config::from_custom_kubeconfig(file, &options).await.map_err(|cause| unusable(&cause))?
        };
    config.connect_timeout = Some(Duration::from_secs(5));
    config.default_retry = false;
    Client::try_from(config).map_err(|cause| unusable(&cause))
}
