//! The mixed load on one broker for `DUEMQ_SOAK_SECONDS`, while connections and queues come and go.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::crash::site::{Site, listening};
use crate::support::load::{Load, Plan};
use crate::support::process::{Process, setting, wait_for};

const QUARTERS: u32 = 4;
/// The broker's caches and its WAL take about this long to fill.
const WARM_UP: Duration = Duration::from_secs(120);
const SHORT_MEMORY: &str = "[[queue]]\nname = 'load.once'\ndeduplication_window = '30s'\n";

struct Gauge {
    name: &'static str,
    read: fn(&Site, u32) -> u64,
    ceiling: u64,
    /// How far the last quarter's peak may be above the second's.
    noise: u64,
}

const GAUGES: [Gauge; 4] = [
    Gauge {
        name: "memory, KiB",
        read: |_, pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
            line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
        },
        ceiling: 160 << 10,
        noise: 6 << 10,
    },
    Gauge {
        name: "descriptors",
        read: |_, pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64,
        ceiling: 80,
        noise: 8,
    },
    Gauge {
        name: "database, KiB",
        read: |site, _| size(site, "journal.db"),
        ceiling: 32 << 10,
        noise: 4 << 10,
    },
    Gauge {
        name: "WAL, KiB",
        read: |site, _| size(site, "journal.db-wal"),
        ceiling: 256 << 10,
        noise: 16 << 10,
    },
];

fn size(site: &Site, file: &str) -> u64 {
    fs::metadata(site.journal_folder().join(file))
        .unwrap()
        .len()
        >> 10
}

fn delete(http: SocketAddr, queue: &str) {
    let mut stream = TcpStream::connect(http).unwrap();
    let request = format!(
        "DELETE /api/address?address={queue} HTTP/1.1\r\nHost: {http}\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 204"), "{response}");
}

#[test]
fn memory_descriptors_and_files_level_off() {
    let quarter = Duration::from_secs(setting("DUEMQ_SOAK_SECONDS").unwrap_or(4)) / QUARTERS;
    let seed = setting("DUEMQ_SEED").unwrap_or(1);
    let site = Site::new(SHORT_MEMORY);
    let broker = Process::spawn(&mut site.serve());
    let [amqp, http] = ["amqp", "http"].map(|scheme| wait_for(|| listening(&broker, scheme)));
    let load = Load::start(&Plan::new(seed));
    load.point(0, &[amqp]);

    let peaks = [(); QUARTERS as usize].map(|()| {
        let (started, mut peaks) = (Instant::now(), [0; GAUGES.len()]);
        while started.elapsed() < quarter {
            sleep(Duration::from_millis(200));
            for (_, queue) in load.take_spent_queues() {
                delete(http, &queue);
            }
            for (peak, gauge) in peaks.iter_mut().zip(&GAUGES) {
                *peak = (gauge.read)(&site, broker.child.id()).max(*peak);
            }
        }
        peaks
    });
    let by_gauge = |index: usize| peaks.map(|quarter| quarter[index]);
    println!("The peaks of each {quarter:?}:");
    for (index, gauge) in GAUGES.iter().enumerate() {
        println!("{:14} {:7?}", gauge.name, by_gauge(index));
    }

    load.drain(Duration::from_secs(30));
    let (connections, queues) = (load.connections_made(), load.queues_created());
    let ledger = load.stop();
    println!(
        "{connections} connections, {queues} queues, {:?}",
        ledger.totals()
    );
    ledger.verify(&format!("DUEMQ_SEED={seed}"));
    assert!(queues > 0 && ledger.totals().acknowledged > 0);
    site.close(broker);

    let is_warm = quarter >= WARM_UP;
    if !is_warm {
        println!("This is too short to level off, so only the ceilings are checked.");
    }
    for (index, gauge) in GAUGES.iter().enumerate() {
        let peaks @ [_, second, _, last] = by_gauge(index);
        let name = gauge.name;
        assert!(
            peaks.iter().all(|&it| it <= gauge.ceiling),
            "{name}: {peaks:?}"
        );
        assert!(
            !is_warm || last <= second + gauge.noise,
            "{name} grows: {peaks:?}"
        );
    }
}
