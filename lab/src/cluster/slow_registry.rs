//! An image registry on the node whose one image, a busybox, downloads for as long as a test wants.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tools::oci::{Archive, sha256};

use super::{Lab, software::add_busybox};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// Spaces before the image's configuration, which go out one by one so that the runtime sees progress.
const PADDING: usize = 1 << 20;
const PAUSE: Duration = Duration::from_millis(200);

/// Pulls fail once this drops. Kubelet cannot stop a pod before its pull has ended.
pub struct SlowRegistry {
    pub image: String,
    contents: Arc<Contents>,
}

struct Contents {
    manifest: Vec<u8>,
    config: Vec<u8>,
    layer: Vec<u8>,
    is_finished: AtomicBool,
}

impl Lab {
    pub fn slow_registry(&self) -> Result<SlowRegistry> {
        let listener = self.netns.run(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
        listener.set_nonblocking(true)?;
        let image = format!("localhost:{}/slow:lab", listener.local_addr()?.port());
        let contents = Arc::new(self.contents_of(&image)?);
        let served = Arc::downgrade(&contents);
        thread::spawn(move || {
            while served.strong_count() > 0 {
                match listener.accept() {
                    Ok((stream, _)) => {
                        let served = served.clone();
                        thread::spawn(move || answer(stream, &served));
                    }
                    Err(_) => sleep(PAUSE),
                }
            }
        });
        Ok(SlowRegistry { image, contents })
    }

    fn contents_of(&self, image: &str) -> Result<Contents> {
        let (mut layer, architecture) = (Archive::default(), self.options.architecture());
        add_busybox(&mut layer, architecture)?;
        let layer = layer.finish()?;
        let config = json!({
            "architecture": architecture.to_string(),
            "os": "linux",
            // The name makes it an image that no earlier pull has brought.
            "config": {"Env": ["PATH=/bin", format!("IMAGE={image}")]},
            "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
        });
        let config = (" ".repeat(PADDING) + &config.to_string()).into_bytes();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": descriptor("config.v1+json", &config),
            "layers": [descriptor("layer.v1.tar", &layer)],
        });
        Ok(Contents {
            manifest: manifest.to_string().into(),
            config,
            layer,
            is_finished: false.into(),
        })
    }
}

impl SlowRegistry {
    /// Lets every pull end well.
    pub fn finish(&self) {
        self.contents.is_finished.store(true, Ordering::Relaxed);
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

fn descriptor(kind: &str, blob: &[u8]) -> Value {
    let kind = format!("application/vnd.oci.image.{kind}");
    json!({"mediaType": kind, "digest": digest(blob), "size": blob.len()})
}

fn answer(mut stream: TcpStream, served: &Weak<Contents>) -> Result<()> {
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
    let contents = || served.upgrade().context("the registry is closed");
    let (body, is_slow) = match contents()? {
        it if head.contains(&digest(&it.config)) => (it.config.clone(), true),
        it if head.contains("/blobs/") => (it.layer.clone(), false),
        it => (it.manifest.clone(), false),
    };
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\nContent-Type: {MANIFEST_TYPE}\r\nDocker-Content-Digest: {}\r\n\r\n",
        body.len(),
        digest(&body)
    )?;
    if head.starts_with("HEAD") {
        return Ok(());
    }
    let mut sent = 0;
    while is_slow && !contents()?.is_finished.load(Ordering::Relaxed) {
        sent += stream.write(&body[sent..=sent])?;
        sleep(PAUSE);
    }
    Ok(stream.write_all(&body[sent..])?)
}
