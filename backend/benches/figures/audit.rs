//! A million audit entries: pages and filters over HTTP, and the daemon's memory during an export.

use std::io::{BufRead, BufReader};
use std::time::Instant;

use reqwest::Method;

use crate::daemon::{Daemon, token};
use crate::history::{self, START_MS, STEP_MS};
use crate::report::{row, timed, times};
use crate::rig::Rig;

/// Just short of a full block of the index, when the most entries wait outside it.
const ENTRIES: usize = 1_007_000;

pub fn run() {
    let rig = Rig::new(&["h100"]);
    let (store, mut entries) = (rig.store(), history::entries(100));
    (0..ENTRIES / 1000).for_each(|_| store.append_all(entries.by_ref().take(1000)).unwrap());
    store.close();
    let (token, started) = (token(&rig, "operator"), Instant::now());
    let daemon = Daemon::start(&rig, &[]);
    let gigabytes = store.path().metadata().unwrap().len() as f64 / 1e9;
    row(
        "audit: the daemon's start, which checks the whole store",
        &format!(
            "{:.1} s for {gigabytes:.1} GB",
            started.elapsed().as_secs_f64()
        ),
        "",
        true,
    );

    let get = |path: &str| {
        daemon
            .request(Method::GET, path)
            .bearer_auth(&token)
            .timeout(std::time::Duration::from_secs(3600))
            .send()
            .unwrap()
            .error_for_status()
            .unwrap()
    };
    let mut rng = fastrand::Rng::with_seed(1);
    for (work, query) in [
        ("the first page", ""),
        ("a page anywhere", "before={id}"),
        ("a page of 500", "before={id}&limit=500"),
        ("one GPU on one day", "gpu=3&from_ms={ms}&to_ms={day}"),
        ("a rare word", "text=t{rare}"),
        ("two common words that never meet", "text=class+inference"),
        (
            "seven common words and one that they never meet",
            "text=destroy+create+gpu+python+research+monday+class+fleet",
        ),
        (
            "a kind and an outcome that never meet",
            "kind=sign_in&outcome=applied",
        ),
        (
            "every filter at once",
            "actor=bo&gpu=3&kind=recovery&outcome=partial&text=ticket+t12&from_ms=1&to_ms={ms}",
        ),
    ] {
        let times = times(50, |_| {
            let id = rng.u64(1000..ENTRIES as u64);
            let values = [
                ("{id}", id),
                ("{ms}", START_MS + id * STEP_MS),
                ("{day}", START_MS + (id + 2880) * STEP_MS),
                ("{rare}", rng.u64(10_000..100_000)),
            ];
            let query = values
                .iter()
                .fold(query.to_owned(), |query, (name, value)| {
                    query.replace(name, &value.to_string())
                });
            get(&format!("/api/v1/audit?{query}")).bytes().unwrap();
        });
        timed(&format!("audit: {work}"), &times, 50.0);
    }

    for format in ["jsonl", "csv"] {
        let (started, mut memory) = (Instant::now(), Vec::new());
        let lines = BufReader::new(get(&format!("/api/v1/audit/export/{format}")))
            .split(b'\n')
            .map(Result::unwrap)
            .enumerate();
        let count = lines
            .inspect(|(n, _)| memory.extend((n % 10_000 == 0).then(|| daemon.resident_mib())))
            .count();
        let most = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
        let (early, late) = (most(&memory[..10]), most(&memory[memory.len() - 10..]));
        let measured = format!(
            "{early:.0} MiB in the first tenth, {late:.0} in the last; {:.0} s",
            started.elapsed().as_secs_f64()
        );
        row(
            &format!("audit: the daemon during an export as {format}"),
            &measured,
            "constant",
            count >= ENTRIES && late < early * 1.25,
        );
    }
}
