//! The program behind `./dev demo --fleet`: a cluster with simulated nodes, some pods and a hub.
//! Its arguments are passed on to the hub.

use std::error::Error;
use std::time::Duration;

use migdeck_cluster::{Cluster, Node, Process};
use migdeck_sim::{Machine, scene};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

struct DemoNode {
    name: &'static str,
    rack: &'static str,
    /// Whether pending pods may reshape its GPUs.
    on_demand: bool,
    gpus: &'static [&'static str],
}

const NODES: [DemoNode; 4] = [
    DemoNode {
        name: "gpu-a1",
        rack: "a",
        on_demand: true,
        gpus: &[
            "h100: 3g.40gb@4",
            "h100: 2g.20gb@0 2g.20gb@2",
            "h100",
            "h100: 7g.80gb@0",
        ],
    },
    DemoNode {
        name: "gpu-a2",
        rack: "a",
        on_demand: false,
        gpus: &["h100: 1g.10gb@0 1g.10gb@1 2g.20gb@2", "h100: 4g.40gb@0"],
    },
    DemoNode {
        name: "gpu-b1",
        rack: "b",
        on_demand: true,
        gpus: &["a100-40gb: 3g.20gb@4", "a100-40gb"],
    },
    DemoNode {
        name: "gpu-b2",
        rack: "b",
        on_demand: false,
        gpus: &["a30: 2g.12gb@0 1g.6gb@2", "a30: off"],
    },
];

/// The name of each pod, and the profile that it requests.
const PODS: [(&str, &str); 6] = [
    ("train-llm", "7g.80gb"),
    ("finetune", "3g.40gb"),
    ("notebook-1", "1g.10gb"),
    ("embedder", "2g.12gb"),
    ("ranker", "3g.20gb"),
    ("notebook-2", "1g.5gb"),
];

/// Time for the agents to start before the first pod is created.
const AGENT_START_DELAY: Duration = Duration::from_secs(2);

fn main() -> Result<(), Box<dyn Error>> {
    // Catch the signals from the start, so that the child processes are always stopped by `Drop`.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    let mut interrupt = runtime.block_on(async { signal(SignalKind::interrupt()) })?;

    eprintln!(
        "Starting etcd, kube-apiserver and kube-scheduler on loopback, and installing the chart."
    );
    let this_program = std::env::current_exe()?;
    let cluster = Cluster::start(
        this_program.with_file_name("migdeck"),
        this_program.with_file_name("libfake_nvml.so"),
    );
    let mut running = Vec::new();
    for node in &NODES {
        running.push(start_node(&cluster, node)?);
    }
    std::thread::sleep(AGENT_START_DELAY);
    for (name, profile) in PODS {
        cluster.add_pod(name, profile, json!({}));
    }
    eprintln!(
        "In a terminal, try:  .tools/kube/bin/kubectl --kubeconfig {} get mignodes\n",
        cluster.plane.path("admin.kubeconfig").display()
    );
    let mut hub_command = cluster.on_hub("hub", &["hub", "--listen", "127.0.0.1:0"]);
    let _hub = Process(hub_command.args(std::env::args().skip(1)).spawn()?);
    runtime.block_on(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    Ok(())
}

/// Adds a node and starts its agent. Both run until they are dropped.
fn start_node(cluster: &Cluster, demo: &DemoNode) -> Result<(Process, Node), Box<dyn Error>> {
    let machine = Machine {
        delay_ms: 200,
        ..scene::machine(demo.gpus)?
    };
    let labels = json!({"rack": demo.rack, "migdeck.io/on-demand": demo.on_demand.to_string()});
    let node = cluster.add_node(demo.name, machine, labels);
    let agent = Process::start(
        &mut cluster.on_node(&node, &["agent", "--listen", "127.0.0.1:0"]),
        &cluster.plane.path(demo.name).join("agent.log"),
    );
    Ok((agent, node))
}
