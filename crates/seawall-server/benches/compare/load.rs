//! One load for every server: connections that each send a few reads and wait for the replies.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hdrhistogram::Histogram;
use seawall_testkit::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Every key has eight digits.
pub(crate) const FIRST_KEY: u64 = 10_000_000;
pub(crate) const VALUE_BYTES: usize = 200;

const TURN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// What a request has for each key, with `KEY` in its place.
    pub(crate) request: &'static str,
    /// What comes before each `pipeline` of those.
    pub(crate) heading: &'static str,
    pub(crate) keys: u64,
    pub(crate) connections: usize,
    pub(crate) pipeline: usize,
}

pub(crate) const RESP: &str = "*2\r\n$3\r\nGET\r\n$14\r\nitems:KEY\r\n";
pub(crate) const MGET_OF_50: [&str; 2] = ["*51\r\n$4\r\nMGET\r\n", "$14\r\nitems:KEY\r\n"];
pub(crate) const HTTP: &str = "GET /v1/caches/items/keys/KEY HTTP/1.1\r\nHost: localhost\r\n\r\n";

impl Load {
    pub(crate) async fn connect(&self, port: u16) -> Vec<TcpStream> {
        let mut streams = Vec::new();
        for _ in 0..self.connections {
            streams.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        }
        streams
    }

    /// Reads every key once.
    pub(crate) async fn warm(&self, stream: &mut TcpStream) {
        for first in (0..self.keys).step_by(100) {
            self.exchange(stream, first..first + 100, &mut [0; 16 << 10]).await;
        }
    }

    /// The server's processor time for each read, and the 99th percentile of a round trip, in µs.
    pub(crate) async fn turn(&self, server: &Process, streams: &mut [TcpStream]) -> [f64; 2] {
        let trips = RefCell::new(Histogram::<u64>::new(3).unwrap());
        let (used, started) = (server.processor_time(), Instant::now());
        let converse = async |stream: &mut TcpStream| {
            let mut buffer = vec![0; 512 * self.pipeline];
            while started.elapsed() < TURN {
                let (keys, sent) =
                    ((0..self.pipeline).map(|_| fastrand::u64(..self.keys)), Instant::now());
                self.exchange(stream, keys, &mut buffer).await;
                trips.borrow_mut().record(sent.elapsed().as_micros() as u64).unwrap();
            }
        };
        join_all(streams.iter_mut().map(converse)).await;
        let (used, trips) = (server.processor_time() - used, trips.into_inner());
        let reads = trips.len() as f64 * self.pipeline as f64;
        [used.as_secs_f64() * 1e6 / reads, trips.value_at_quantile(0.99) as f64]
    }

    /// A value is the only place in a reply with a closing brace. An error has too few zeros.
    async fn exchange(
        &self,
        stream: &mut TcpStream,
        keys: impl Iterator<Item = u64>,
        buffer: &mut [u8],
    ) {
        let spell = |key: u64| self.request.replace("KEY", &(FIRST_KEY + key).to_string());
        let requests: Vec<_> = keys.map(spell).collect();
        stream.write_all((self.heading.to_owned() + &requests.concat()).as_bytes()).await.unwrap();
        let (mut values, mut zeros) = (0, 0);
        while values < requests.len() {
            let length = stream.read(buffer).await.unwrap();
            assert!(length > 0, "the server hung up");
            let count = |wanted| buffer[..length].iter().filter(|byte| **byte == wanted).count();
            (values, zeros) = (values + count(b'}'), zeros + count(b'0'));
        }
        assert!(zeros > values * VALUE_BYTES / 2, "{}", String::from_utf8_lossy(buffer));
    }
}
