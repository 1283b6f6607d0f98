//! One connection, from its handshake to its close.

use std::{convert::Infallible, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use axum::{Router, response::Response};
use futures::FutureExt;
use http::{HeaderValue, Request, header::CONNECTION};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::Service;

use super::{
    Reconnect,
    table::{Activity, Seat},
};
use crate::server::tls::Tls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps an idle connection, so that it is always the one to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 64 * 1024;
const MAX_STREAMS: u32 = 256;
/// How long a client that is being sent away gets to take the news.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: text/plain\r\n\r\n\
    kube-belay: the request's headers did not arrive in time\n";

/// What all of a listener's connections share.
pub(super) struct Shared {
    pub(super) router: Router,
    pub(super) tls: Option<Tls>,
    pub(super) reconnect: Reconnect,
    pub(super) closed: watch::Receiver<bool>,
}

impl Shared {
    async fn closed(&self) {
        // An error means that the listener is gone, which is as closed as it gets.
        let _ = self.closed.clone().wait_for(|closed| *closed).await;
    }

    fn answer(
        &self,
        request: Request<Incoming>,
        activity: &Arc<Activity>,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        let in_flight = activity.begin_request();
        // A router is always ready, so there is no need to poll it first.
        self.router.clone().call(request).inspect(move |_| drop(in_flight))
    }
}

pub(super) async fn run(stream: TcpStream, peer: SocketAddr, seat: Seat, shared: Arc<Shared>) {
    tokio::select! {
        result = negotiate(stream, &seat.activity, &shared) => {
            if let Err(cause) = result {
                tracing::debug!(%peer, %cause, "a connection failed");
            }
        }
        () = seat.activity.evicted.notified() => tracing::debug!(%peer, "closed a connection to make room"),
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error("the TLS handshake took too long")]
    SlowHandshake,
}

async fn negotiate(stream: TcpStream, activity: &Arc<Activity>, shared: &Arc<Shared>) -> Result<(), Error> {
    stream.set_nodelay(true)?;
    let Some(tls) = &shared.tls else { return serve_http1(stream, activity, shared).await };
    let handshake = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls.config()).accept(stream));
    let stream = handshake.await.map_err(|_| Error::SlowHandshake)??;
    match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => serve_http2(stream, activity, shared).await,
        _ => serve_http1(stream, activity, shared).await,
    }
}

async fn serve_http1<S>(stream: S, activity: &Arc<Activity>, shared: &Shared) -> Result<(), Error>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let service = service_fn(|request| {
        shared.answer(request, activity).map(|mut answer| {
            if let (Ok(response), true) = (&mut answer, shared.reconnect.asked()) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            answer
        })
    });
    // hyper's own header timeout also runs between requests, so it would close the API server's pooled connections.
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut silent = std::pin::pin!(silence(activity));
    tokio::select! {
        biased;
        result = &mut connection => return Ok(result?),
        () = &mut silent => {}
        () = shared.closed() => {
            Pin::new(&mut connection).graceful_shutdown();
            tokio::select! {
                result = &mut connection => return Ok(result?),
                () = &mut silent => {}
            }
        }
    }
    let parts = connection.into_parts();
    let owed_an_answer = activity.last_answer().is_none() || !parts.read_buf.is_empty();
    let mut stream = parts.io.into_inner();
    let farewell = async {
        if owed_an_answer {
            stream.write_all(TOO_SLOW).await?;
        }
        stream.shutdown().await
    };
    Ok(timeout(FAREWELL_TIMEOUT, farewell).await.unwrap_or(Ok(()))?)
}

async fn serve_http2<S>(stream: S, activity: &Arc<Activity>, shared: &Shared) -> Result<(), Error>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let last_request = Arc::new(Notify::new());
    let service = service_fn(|request| {
        if shared.reconnect.asked() {
            last_request.notify_one();
        }
        let last_request = last_request.clone();
        shared.answer(request, activity).inspect(move |answer| {
            // HTTP/2 has GOAWAY in place of this header.
            if answer.as_ref().is_ok_and(|response| response.headers().contains_key(CONNECTION)) {
                last_request.notify_one();
            }
        })
    });
    let mut connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .serve_connection(TokioIo::new(stream), service);
    let went_silent = tokio::select! {
        biased;
        result = &mut connection => return Ok(result?),
        () = silence(activity) => true,
        () = last_request.notified() => false,
        () = shared.closed() => false,
    };
    Pin::new(&mut connection).graceful_shutdown();
    let patience = if went_silent { FAREWELL_TIMEOUT } else { super::FINISH_TIMEOUT };
    Ok(timeout(patience, connection).await.unwrap_or(Ok(()))?)
}

/// Completes once the connection has gone too long without a whole request head. It costs a request nothing, because
/// it looks only when the earliest possible deadline has passed.
async fn silence(activity: &Activity) {
    let mut deadline = Instant::now() + FIRST_REQUEST_TIMEOUT;
    loop {
        sleep_until(deadline).await;
        let now = Instant::now();
        let last_use = if activity.is_busy() { Some(now) } else { activity.last_answer() };
        match last_use.map(|at| at + IDLE_TIMEOUT) {
            Some(later) if later > now => deadline = later,
            _ => return,
        }
    }
}
