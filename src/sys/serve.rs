//! A small HTTP server for webhooks and the board. A slow or greedy client cannot block it.

use crate::sys::clock;
use crate::text::time::{MILLISECOND, SECOND};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::collections::VecDeque;
use std::convert::Infallible;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

pub type HttpRequest = hyper::Request<Incoming>;
pub type HttpResponse = hyper::Response<Full<Bytes>>;

const MAX_CONNECTIONS: usize = 128;

pub fn respond(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> HttpResponse {
    let mut response = HttpResponse::new(Full::new(body.into()));
    *response.status_mut() = status.try_into().unwrap_or_default();
    set_header(&mut response, "content-type", content_type);
    response
}

pub fn set_header(response: &mut HttpResponse, name: &'static str, value: &'static str) {
    response
        .headers_mut()
        .insert(name, hyper::header::HeaderValue::from_static(value));
}

pub fn header<'a>(headers: &'a hyper::HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn segments(path: &str) -> Vec<String> {
    let parts = path.split('/').filter(|part| !part.is_empty());
    parts
        .map(|part| {
            percent_encoding::percent_decode_str(part)
                .decode_utf8_lossy()
                .into_owned()
        })
        .collect()
}

/// Serves forever, with one request per connection.
pub async fn serve<F: Future<Output = HttpResponse> + 'static>(
    listener: TcpListener,
    handle: impl Fn(HttpRequest) -> F + Clone + 'static,
) {
    let mut connections: VecDeque<tokio::task::JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            clock::sleep(MILLISECOND * 100).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // Drop the oldest connection, so that idle ones cannot lock out a real client.
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::task::spawn_local(converse(stream, handle.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse<F: Future<Output = HttpResponse> + 'static>(
    mut stream: TcpStream,
    handle: impl Fn(HttpRequest) -> F,
) {
    let service = hyper::service::service_fn(|request| {
        let response = handle(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(clock::std(SECOND * 5))
        .keep_alive(false)
        .max_buf_size(64 << 10);
    let _ = clock::timeout(
        SECOND * 60,
        builder.serve_connection(TokioIo::new(&mut stream), service),
    )
    .await;
    // Drain the request. Closing with unread data would reset the connection before the client had
    // read the response.
    let _ = stream.shutdown().await;
    let _ = clock::timeout(
        SECOND,
        tokio::io::copy(
            &mut tokio::io::AsyncReadExt::take(stream, 8 << 20),
            &mut tokio::io::sink(),
        ),
    )
    .await;
}
