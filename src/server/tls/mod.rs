//! The webhook's certificate: read from files, or issued by the guard itself, and replaced without a restart.

mod files;
mod identity;
mod issuer;
mod rotation;

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::RwLock;
use prometheus::{IntGauge, Registry};
use rustls::ServerConfig;
use tokio::sync::watch;

use self::{
    files::Files,
    identity::{ClientCheck, Identity},
    issuer::Issuer,
};

/// How often files and the Secret are looked at.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MIN_LIFETIME: Duration = Duration::from_secs(30);
const MAX_LIFETIME: Duration = Duration::from_secs(20 * 366 * 86_400);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Certificates")]
#[group(id = "tls")]
pub struct Flags {
    /// PEM certificate chain to serve; reloaded when it changes
    #[arg(long, env = "KUBE_BELAY_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    #[arg(required_unless_present = "tls_secret", conflicts_with = "tls_secret")]
    pub tls_cert: Option<PathBuf>,

    /// PEM private key of --tls-cert
    #[arg(long, env = "KUBE_BELAY_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Accept only callers whose client certificate is signed by a CA in this PEM file; reloaded when it changes
    #[arg(long, env = "KUBE_BELAY_CLIENT_CA", value_name = "FILE")]
    pub client_ca: Option<PathBuf>,

    /// Issue and rotate certificates, and keep them in this Secret in the guard's namespace
    #[arg(long, env = "KUBE_BELAY_TLS_SECRET", value_name = "NAME", requires = "tls_names")]
    pub tls_secret: Option<String>,

    /// DNS names and IP addresses for self-issued certificates, comma-separated
    #[arg(long, env = "KUBE_BELAY_TLS_NAMES", value_name = "NAMES", value_delimiter = ',', value_parser = name)]
    pub tls_names: Vec<String>,

    /// Name of the validating and mutating webhook configurations that get the self-issued CA bundle
    #[arg(long, env = "KUBE_BELAY_WEBHOOK_CONFIGURATION", value_name = "NAME", default_value = "kube-belay")]
    pub webhook_configuration: String,

    /// Lifetime of a self-issued certificate and its CA; both are replaced when a third is left
    #[arg(long, env = "KUBE_BELAY_TLS_LIFETIME", value_name = "DURATION", default_value = "90d")]
    #[arg(value_parser = lifetime)]
    pub tls_lifetime: Duration,
}

/// A name as it will read when taken back out of a certificate.
fn name(text: &str) -> Result<String, String> {
    if let Ok(address) = text.parse::<std::net::IpAddr>() {
        return Ok(address.to_string());
    }
    rustls::pki_types::DnsName::try_from(text).map_err(|_| "neither a DNS name nor an IP address")?;
    Ok(text.to_ascii_lowercase())
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    if (MIN_LIFETIME..=MAX_LIFETIME).contains(&lifetime) { Ok(lifetime) } else { Err("must be from 30s to 20y".into()) }
}

impl Flags {
    /// Checks the files that the flags name. Needs no cluster.
    pub fn check(&self) -> Result<(), Error> {
        Files::new(self).load().map(drop)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag} {}: {cause}", path.display())]
    File { flag: &'static str, path: PathBuf, cause: identity::Error },
    #[error("--tls-secret {secret}: {cause}")]
    Secret { secret: String, cause: Box<issuer::Error> },
    #[error("no certificate: give --tls-cert and --tls-key, or --tls-secret and --tls-names")]
    NoSource,
    #[error("cannot register the certificate's expiry gauge: {0}")]
    Metric(#[from] prometheus::Error),
}

/// The TLS settings for the next connection. Connections that are open keep the ones they began with.
#[derive(Clone)]
pub struct Tls(Arc<RwLock<Arc<ServerConfig>>>, watch::Receiver<()>);

impl Tls {
    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.read().clone()
    }

    /// Returns once nothing keeps the certificate current any more.
    pub(crate) async fn abandoned(mut self) {
        drop(self.1.changed().await);
    }
}

/// Gets the first certificate, and keeps it current in the background for as long as the result is in use.
pub async fn start(flags: &Flags, client: kube::Client, namespace: &str, registry: &Registry) -> Result<Tls, Error> {
    let files = Files::new(flags);
    let (from_files, clients) = files.load()?;
    let mut issuer = flags.tls_secret.as_deref().map(|secret| Issuer::new(client, namespace, secret, flags));
    let identity = match &mut issuer {
        Some(issuer) => issuer.first().await?,
        None => from_files.ok_or(Error::NoSource)?,
    };
    let expiry = IntGauge::new(
        "kube_belay_certificate_expiry_timestamp_seconds",
        "When the certificate that the webhook serves expires, in seconds since the Unix epoch.",
    )?;
    registry.register(Box::new(expiry.clone()))?;
    let keeper = Keeper { files, issuer, identity, clients, expiry };
    let (alive, watching) = watch::channel(());
    let tls = Tls(Arc::new(RwLock::new(keeper.publish())), watching);
    tokio::spawn(keeper.run(tls.clone()).map(|()| drop(alive)));
    Ok(tls)
}

/// Holds the last good certificate and client CAs, and looks for newer ones.
struct Keeper {
    files: Files,
    issuer: Option<Issuer>,
    identity: Identity,
    clients: ClientCheck,
    expiry: IntGauge,
}

impl Keeper {
    fn publish(&self) -> Arc<ServerConfig> {
        self.expiry.set(self.identity.expires.as_second());
        tracing::info!(expires = %self.identity.expires, names = ?self.identity.names, "serving a certificate");
        Arc::new(self.identity.server_config(&self.clients))
    }

    async fn run(mut self, tls: Tls) {
        let interval = self.issuer.as_ref().map_or(CHECK_INTERVAL, Issuer::interval);
        let mut reported = Vec::new();
        while Arc::strong_count(&tls.0) > 1 {
            tokio::time::sleep(interval).await;
            let identity = match &mut self.issuer {
                Some(issuer) => issuer.refresh().await.map(Some),
                None => self.files.identity(),
            };
            // Each is taken or left alone, so that a bad client CA file does not stop a renewal.
            let mut problems = Vec::new();
            let mut changed = false;
            match identity {
                Ok(Some(new)) if new != self.identity => (self.identity, changed) = (new, true),
                Ok(_) => {}
                Err(problem) => problems.push(problem.to_string()),
            }
            match self.files.clients() {
                Ok(new) if new != self.clients => (self.clients, changed) = (new, true),
                Ok(_) => {}
                Err(problem) => problems.push(problem.to_string()),
            }
            if changed {
                *tls.0.write() = self.publish();
            }
            for problem in problems.iter().filter(|problem| !reported.contains(*problem)) {
                tracing::warn!(%problem, expires = %self.identity.expires, "keeping the certificates in use");
            }
            reported = problems;
        }
    }
}
