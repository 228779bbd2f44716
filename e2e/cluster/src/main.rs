//! `./dev demo --fleet`: a cluster with simulated nodes, some pods, and a hub. Its arguments go to the hub.

use migdeck_cluster::{Cluster, Process};
use migdeck_sim::{Machine, scene};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

/// The name, the rack, whether it opts in for pods, and the GPUs.
const NODES: [(&str, &str, bool, &[&str]); 4] = [
    (
        "gpu-a1",
        "a",
        true,
        &[
            "h100: 3g.40gb@4",
            "h100: 2g.20gb@0 2g.20gb@2",
            "h100",
            "h100: 7g.80gb@0",
        ],
    ),
    (
        "gpu-a2",
        "a",
        false,
        &["h100: 1g.10gb@0 1g.10gb@1 2g.20gb@2", "h100: 4g.40gb@0"],
    ),
    ("gpu-b1", "b", true, &["a100-40gb: 3g.20gb@4", "a100-40gb"]),
    (
        "gpu-b2",
        "b",
        false,
        &["a30: 2g.12gb@0 1g.6gb@2", "a30: off"],
    ),
];
const PODS: [(&str, &str); 6] = [
    ("train-llm", "7g.80gb"),
    ("finetune", "3g.40gb"),
    ("notebook-1", "1g.10gb"),
    ("embedder", "2g.12gb"),
    ("ranker", "3g.20gb"),
    ("notebook-2", "1g.5gb"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let [mut terminate, mut interrupt] = runtime.block_on(async {
        Ok::<_, std::io::Error>([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ])
    })?;
    let (build, arguments) = (
        std::env::current_exe()?,
        Vec::from_iter(std::env::args().skip(1)),
    );
    eprintln!(
        "Starting etcd, kube-apiserver and kube-scheduler on loopback, and installing the chart."
    );
    let cluster = Cluster::start(
        build.with_file_name("migdeck"),
        build.with_file_name("libfake_nvml.so"),
    );
    let mut running = Vec::new();
    for (name, rack, opts_in, gpus) in NODES {
        let node = cluster.add_node(
            name,
            Machine {
                delay_ms: 200,
                ..scene::machine(gpus)?
            },
            json!({"rack": rack, "migdeck.io/on-demand": opts_in.to_string()}),
        );
        running.push((
            Process::start(
                &mut cluster.on_node(&node, &["agent", "--listen", "127.0.0.1:0"]),
                &cluster.plane.path(name).join("agent.log"),
            ),
            node,
        ));
    }
    std::thread::sleep(std::time::Duration::from_secs(2));
    PODS.into_iter()
        .for_each(|(name, profile)| cluster.add_pod(name, profile, json!({})));
    eprintln!(
        "In a terminal, try:  .tools/kube/bin/kubectl --kubeconfig {} get mignodes\n",
        cluster.plane.path("admin.kubeconfig").display()
    );
    let _hub = Process(
        cluster
            .on_hub("hub", &["hub", "--listen", "127.0.0.1:0"])
            .args(arguments)
            .spawn()?,
    );
    runtime.block_on(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    Ok(())
}
