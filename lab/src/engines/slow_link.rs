//! A way to the apiserver on which its answers come late, which makes an engine slow by a known time.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use machine::options::GATEWAY_IP;
use machine::wait::unpoisoned;

use crate::cluster::{APISERVER_IP, Lab, NODE_IPV4};

pub struct SlowLink {
    /// For an administrator who comes this way.
    pub(super) kubeconfig: PathBuf,
    delay: Arc<Mutex<Duration>>,
}

impl SlowLink {
    /// It has no delay at first.
    pub fn open(lab: &Lab) -> Result<Self> {
        let delay = Arc::<Mutex<Duration>>::default();
        let is_in_guest = lab.options().guest.is_some();
        let ip = if is_in_guest { GATEWAY_IP } else { NODE_IPV4 };
        let url = lab.netns().run(|| {
            let (listener, delay) = (TcpListener::bind((ip, 0))?, delay.clone());
            let url = format!("https://{}", listener.local_addr()?);
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let delay = delay.clone();
                    thread::spawn(move || relay(client, &delay));
                }
            });
            Ok(url)
        })?;
        let direct = fs::read_to_string(lab.path("pki/admin.kubeconfig"))?;
        let kubeconfig = lab.path("pki/slow.kubeconfig");
        tools::write(
            &kubeconfig,
            direct.replace(&format!("https://{APISERVER_IP}"), &url),
        )?;
        Ok(Self { kubeconfig, delay })
    }

    pub fn set_delay(&self, delay: Duration) {
        *unpoisoned(&self.delay) = delay;
    }
}

fn relay(mut client: TcpStream, delay: &Mutex<Duration>) -> io::Result<()> {
    let mut server = TcpStream::connect((APISERVER_IP, 443))?;
    client.set_nodelay(true)?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    let (sender, pieces) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        pieces.into_iter().try_for_each(|(due, piece)| {
            sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&piece)
        })
    });
    let mut buffer = [0; 16 << 10];
    loop {
        let length = server.read(&mut buffer)?;
        let due = Instant::now() + *unpoisoned(delay);
        if length == 0 || sender.send((due, buffer[..length].to_vec())).is_err() {
            return Ok(());
        }
    }
}
