//! The connection to the API server.

use std::time::Duration;

use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

use super::{Error, explain};

/// hyper would let each connection's buffer grow to 408 KiB and keep it. Watches move between the pooled connections, so
/// in a busy cluster all of them would get there.
const READ_BUFFER: usize = 32 << 10;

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
    // Only kube knows how to go through a proxy.
    let client = if config.proxy_url.is_some() { Client::try_from(config) } else { direct(config) };
    client.map_err(|cause| unusable(&cause))
}

/// kube's own stack, but for the size of its buffers.
fn direct(config: Config) -> kube::Result<Client> {
    // This fails only if there is one already.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let auth = config.auth_layer()?;
    let mut connector = TimeoutConnector::new(config.rustls_https_connector()?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(READ_BUFFER)
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
