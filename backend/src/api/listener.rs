//! Taking connections, within limits. Each listener has its own, and root on the socket has none, so whatever floods
//! the daemon, an admin can still reach it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::response::IntoResponse;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use migdeck_shared::{Code, Problem};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::Api;
use super::caller::Peer;
use super::reply::Failure;

pub const MAX_CONNECTIONS: usize = 1024;
/// Past the limit, this many more are told so. The rest are closed at once.
const TOLD: usize = 64;
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// For the TLS handshake, a request's head, its body, an answer that is not being read, and an idle connection.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection counts for as long as a copy of this lives, which a WebSocket sees to.
#[derive(Clone)]
pub struct ConnectionPermit {
    _taken: Arc<Taken>,
}

struct Taken {
    _count: Arc<()>,
}

#[derive(Clone)]
pub struct Server {
    api: Api,
    router: Router,
    most: usize,
    /// Of the network and of the socket. Each connection holds a reference.
    counts: Arc<[Arc<()>; 2]>,
}

impl Server {
    pub fn new(api: Api, most_connections: usize) -> Self {
        Self {
            router: super::router(api.clone()),
            api,
            most: most_connections,
            counts: Arc::default(),
        }
    }

    /// Never returns.
    pub async fn listen_on_network(&self, listener: &TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, from)) => {
                    // Frames are small and must not wait for each other.
                    let _ = stream.set_nodelay(true);
                    self.admit(stream, Peer::Network(from.ip().to_canonical()));
                }
                Err(cause) => back_off(&cause).await,
            }
        }
    }

    /// Never returns.
    pub async fn listen_locally(&self, listener: UnixListener) {
        loop {
            let accepted = listener.accept().await;
            match accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
                Ok((ids, stream)) => self.admit(
                    stream,
                    Peer::Local {
                        uid: ids.uid(),
                        gid: ids.gid(),
                    },
                ),
                Err(cause) => back_off(&cause).await,
            }
        }
    }

    /// Returns when every connection has ended.
    pub async fn closed(&self) {
        while self.counts.iter().any(|count| Arc::strong_count(count) > 1) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn admit(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer) {
        let count = &self.counts[usize::from(matches!(peer, Peer::Local { .. }))];
        let is_owner = matches!(peer, Peer::Local { uid, .. } if uid == 0 || uid == nix::unistd::geteuid().as_raw());
        let over = if is_owner {
            0
        } else {
            Arc::strong_count(count).saturating_sub(self.most)
        };
        if over > TOLD {
            return;
        }
        let (server, permit) = (
            self.clone(),
            ConnectionPermit {
                _taken: Arc::new(Taken {
                    _count: count.clone(),
                }),
            },
        );
        let tls = self
            .api
            .site
            .tls
            .as_ref()
            .filter(|_| matches!(peer, Peer::Network(_)))
            .map(|tls| TlsAcceptor::from(tls.config()));
        tokio::spawn(async move {
            match tls {
                None => server.converse(stream, peer, permit, over > 0).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(REQUEST_TIMEOUT, tls.accept(stream)).await {
                        server.converse(stream, peer, permit, over > 0).await;
                    }
                }
            }
        });
    }

    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        permit: ConnectionPermit,
        is_over: bool,
    ) {
        let Self {
            api: Api { stopping, .. },
            router,
            most,
            ..
        } = self;
        let service = hyper::service::service_fn(
            move |mut request: hyper::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(peer);
                request.extensions_mut().insert(permit.clone());
                let answer = router.clone().oneshot(request);
                async move {
                    if is_over {
                        Ok(([(CONNECTION, "close")], Failure::from(full(most))).into_response())
                    } else {
                        answer.await
                    }
                }
            },
        );
        let mut stream = Box::pin(TimeoutStream::new(stream));
        stream
            .as_mut()
            .set_write_timeout_pinned(Some(REQUEST_TIMEOUT));
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES);
        let mut connection = std::pin::pin!(
            builder
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        );
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = stopping.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}

/// Without file descriptors, accepting fails at once and would spin.
async fn back_off(cause: &std::io::Error) {
    tracing::debug!(error = %cause, "A connection could not be accepted");
    sleep(Duration::from_millis(100)).await;
}

fn full(most: usize) -> Problem {
    Problem::new(
        Code::TooMany,
        format!("The daemon has {most} connections, and takes no more."),
        "Close some, or raise --max-connections.",
    )
}
