//! An image registry on the node whose one image never finishes downloading.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tools::oci::sha256;

use super::Lab;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const BLOB_BYTES: usize = 1 << 20;
const PAUSE: Duration = Duration::from_millis(200);

/// Pulls fail once this drops. Kubelet cannot stop a pod before its pull has ended.
pub struct SlowRegistry {
    pub image: String,
    _is_open: Arc<()>,
}

impl Lab {
    pub fn slow_registry(&self) -> Result<SlowRegistry> {
        let listener = self.netns.run(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
        listener.set_nonblocking(true)?;
        let is_open = Arc::new(());
        let (port, open) = (listener.local_addr()?.port(), Arc::downgrade(&is_open));
        thread::spawn(move || {
            while open.strong_count() > 0 {
                match listener.accept() {
                    Ok((stream, _)) => {
                        let open = open.clone();
                        thread::spawn(move || answer(stream, &open));
                    }
                    Err(_) => sleep(PAUSE),
                }
            }
        });
        Ok(SlowRegistry {
            image: format!("localhost:{port}/slow:lab"),
            _is_open: is_open,
        })
    }
}

fn answer(mut stream: TcpStream, open: &Weak<()>) -> Result<()> {
    let mut request = BufReader::new(stream.try_clone()?);
    // This makes the runtime go on without TLS.
    if !request
        .fill_buf()?
        .first()
        .is_some_and(u8::is_ascii_uppercase)
    {
        return Ok(stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")?);
    }
    let lines = request.lines().map_while(Result::ok);
    let head: String = lines.take_while(|line| !line.is_empty()).collect();
    let ok = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length:";
    if head.contains("/blobs/") {
        write!(stream, "{ok} {BLOB_BYTES}\r\n\r\n")?;
        while open.strong_count() > 0 {
            stream.write_all(b" ")?;
            sleep(PAUSE);
        }
        return Ok(());
    }
    let config = json!({
        "mediaType": "application/vnd.oci.image.config.v1+json",
        "digest": format!("sha256:{}", sha256(b"never")),
        "size": BLOB_BYTES,
    });
    let manifest =
        json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": []});
    let manifest = manifest.to_string();
    let (length, digest) = (manifest.len(), sha256(manifest.as_bytes()));
    let body = if head.starts_with("HEAD") {
        ""
    } else {
        &manifest
    };
    Ok(write!(
        stream,
        "{ok} {length}\r\nContent-Type: {MANIFEST_TYPE}\r\nDocker-Content-Digest: sha256:{digest}\r\n\r\n{body}"
    )?)
}
