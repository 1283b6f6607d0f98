//! A webhook that allows everything, and keeps the reviews of dry runs.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use http::Uri;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use testbed::host::Authority;
use testbed::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

/// The latest review that was posted to each path.
pub type Reviews = HashMap<String, Bytes>;

pub struct Recorder {
    /// It answers at every path of one segment.
    pub url: String,
    reviews: Arc<Mutex<Reviews>>,
    _server: JoinSet<()>,
}

impl Recorder {
    pub async fn start(authority: &Authority) -> Self {
        let reviews = Arc::<Mutex<Reviews>>::default();
        let kept = reviews.clone();
        let answer = async move |uri: Uri, review: Bytes| {
            let request = serde_json::from_slice::<Value>(&review).unwrap()["request"].take();
            if request["dryRun"] == true {
                kept.lock().insert(uri.path().into(), review);
            }
            let response = json!({"uid": request["uid"], "allowed": true});
            axum::Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let mut server = JoinSet::new();
        server.spawn(serve(listener, tls(authority), Router::new().route("/{path}", post(answer))));
        Self { url, reviews, _server: server }
    }

    /// Those since the last call.
    pub fn take(&self) -> Reviews {
        std::mem::take(&mut self.reviews.lock())
    }
}

fn tls(authority: &Authority) -> TlsAcceptor {
    let identity = authority.issue("recorder");
    let cert = CertificateDer::from_pem_slice(identity.cert.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_single_cert(vec![cert], key).unwrap()).into()
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (handshake, service) = (tls.accept(socket), TowerToHyperService::new(router.clone()));
        connections.spawn(async move {
            let stream = TokioIo::new(handshake.await.ok()?);
            hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await.ok()
        });
    }
}
