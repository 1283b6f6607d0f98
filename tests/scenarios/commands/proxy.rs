//! The commands behind an HTTP proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use testbed::Testbed;
use testbed::host::run;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::belay;
use crate::BINARY;

/// Answers CONNECT for one server only, and counts the tunnels.
async fn tunnel(listener: TcpListener, server: String, tunnels: Arc<AtomicUsize>) {
    while let Ok((client, _)) = listener.accept().await {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        assert!(head.starts_with(&format!("CONNECT {server} ")), "{head}");
        let mut server = TcpStream::connect(&server).await.unwrap();
        tunnels.fetch_add(1, Relaxed);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
    }
}

#[tokio::test]
async fn https_proxy_and_no_proxy_are_heeded() {
    let bed = Testbed::start().await;
    bed.unrouted_app("web", 1).await;
    let direct = belay(&bed, "scan").await.assert_success().stdout;
    let (listener, tunnels) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicUsize>::default());
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(tunnel(listener, bed.plane().url().replace("https://", ""), tunnels.clone()));

    for (exempt, proxied) in [("127.0.0.0/8", false), ("elsewhere.invalid", true)] {
        let mut command = bed.command(BINARY);
        command.env("HTTPS_PROXY", &proxy).env("NO_PROXY", exempt).arg("scan");
        assert_eq!(run(command, "").await.assert_success().stdout, direct);
        assert_eq!(tunnels.load(Relaxed) > 0, proxied, "NO_PROXY={exempt}");
    }
}
