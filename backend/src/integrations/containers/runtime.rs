//! Asking Docker or Podman, over its socket, which containers there are and which devices they name.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde_json::Value;

use crate::host::{Freshness, Host};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Container {
    pub id: String,
    pub name: String,
    /// A paused or restarting one counts too.
    pub is_running: bool,
    pub devices: Vec<String>,
}

pub struct Runtime {
    pub name: &'static str,
    socket: &'static str,
    /// Podman's own form of inspect has the command line, which is where CDI names are kept.
    inspect_prefix: &'static str,
    /// The program that watches over each running container, and a word from its command line.
    monitor: (&'static str, &'static str),
    /// The daemon behind the socket, if the runtime has one.
    daemon: Option<&'static str>,
    client: Option<Client>,
    /// A container's devices don't change while its state doesn't.
    inspected: HashMap<(String, bool), Vec<String>>,
}

impl Runtime {
    pub fn docker() -> Self {
        Self {
            daemon: Some("dockerd"),
            ..Self::new("Docker", "run/docker.sock", "", ("containerd-shim", "moby"))
        }
    }

    pub fn podman() -> Self {
        Self::new(
            "Podman",
            "run/podman/podman.sock",
            "/v4.0.0/libpod",
            ("conmon", "libpod"),
        )
    }

    fn new(
        name: &'static str,
        socket: &'static str,
        inspect_prefix: &'static str,
        monitor: (&'static str, &'static str),
    ) -> Self {
        Self {
            name,
            socket,
            inspect_prefix,
            monitor,
            daemon: None,
            client: None,
            inspected: HashMap::new(),
        }
    }

    pub fn reach(&self, host: &Host, freshness: Freshness) -> std::io::Result<()> {
        // Connecting would have systemd start a daemon that is down, and at boot that one is waiting for migdeck.
        let is_down = self.daemon.is_some_and(|daemon| {
            host.has_host_pids()
                && host
                    .programs(freshness)
                    .iter()
                    .all(|(_, program)| program != daemon)
        });
        if is_down {
            Err(std::io::ErrorKind::NotConnected.into())
        } else {
            UnixStream::connect(host.path(self.socket)).map(drop)
        }
    }

    pub fn list(&mut self, host: &Host, freshness: Freshness) -> Result<Vec<Container>, String> {
        if let Err(error) = self.reach(host, freshness) {
            return match self.has_running_containers(host, freshness) {
                true => Err(format!(
                    "{} runs containers, but /{} can't be reached: {}",
                    self.name,
                    self.socket,
                    error.kind()
                )),
                false => Ok(Vec::new()),
            };
        }
        self.ask(host)
            .map_err(|cause| format!("{} did not list its containers: {cause}", self.name))
    }

    /// Root's only: a rootless runtime has a socket of its own.
    fn has_running_containers(&self, host: &Host, freshness: Freshness) -> bool {
        host.programs(freshness)
            .iter()
            .filter(|(_, program)| program == self.monitor.0)
            .any(|(pid, _)| {
                host.is_roots(*pid)
                    && host
                        .read(&format!("proc/{pid}/cmdline"))
                        .is_some_and(|line| line.contains(self.monitor.1))
            })
    }

    fn ask(&mut self, host: &Host) -> Result<Vec<Container>, Box<dyn std::error::Error>> {
        let client = match &mut self.client {
            Some(client) => client,
            none => none.insert(
                Client::builder()
                    .unix_socket(host.path(self.socket))
                    .tls_certs_only([])
                    .timeout(REQUEST_TIMEOUT)
                    .pool_max_idle_per_host(0)
                    .build()?,
            ),
        };
        let get = |path: &str| -> reqwest::Result<Option<Value>> {
            match client
                .get(format!("http://localhost{path}"))
                .send()
                .map_err(reqwest::Error::without_url)?
            {
                response if response.status() == StatusCode::NOT_FOUND => Ok(None),
                response => response
                    .error_for_status()
                    .and_then(|response| response.json())
                    .map_err(reqwest::Error::without_url),
            }
        };
        let listed = get("/containers/json?all=true")?;
        let mut containers = Vec::new();
        for summary in listed
            .as_ref()
            .and_then(Value::as_array)
            .ok_or("its answer is no list")?
        {
            let id = summary["Id"]
                .as_str()
                .ok_or("a container has no id")?
                .to_owned();
            let is_running = !matches!(
                summary["State"].as_str(),
                Some("created" | "configured" | "exited" | "stopped" | "dead")
            );
            let devices = match self.inspected.get(&(id.clone(), is_running)) {
                Some(devices) => devices.clone(),
                None => match get(&format!("{}/containers/{id}/json", self.inspect_prefix))? {
                    Some(inspected) => self
                        .inspected
                        .entry((id.clone(), is_running))
                        .or_insert(devices(&inspected))
                        .clone(),
                    // It was removed in between.
                    None => continue,
                },
            };
            let name = summary["Names"][0]
                .as_str()
                .unwrap_or(&id)
                .trim_start_matches('/')
                .to_owned();
            containers.push(Container {
                id,
                name,
                is_running,
                devices,
            });
        }
        self.inspected.retain(|(id, is_running), _| {
            containers
                .iter()
                .any(|container| (&container.id, container.is_running) == (id, *is_running))
        });
        Ok(containers)
    }
}

fn devices(inspected: &Value) -> Vec<String> {
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let texts = |value: &Value| {
        items(value)
            .iter()
            .filter_map(|item| item.as_str().map(str::to_owned))
            .collect::<Vec<_>>()
    };
    let (config, host_config) = (&inspected["Config"], &inspected["HostConfig"]);
    let is_nvidia = |name: &String| name.contains("nvidia");

    let mut names = Vec::new();
    for request in items(&host_config["DeviceRequests"]) {
        names.extend(
            texts(&request["DeviceIDs"])
                .into_iter()
                .filter(|name| !name.contains('=') || is_nvidia(name)),
        );
        match request["Count"].as_i64().unwrap_or(0) {
            ..0 => names.push("all".into()),
            count => names.extend((0..count.min(64)).map(|index| index.to_string())),
        }
    }
    names.extend(
        items(&host_config["Devices"])
            .iter()
            .filter_map(|device| device["PathOnHost"].as_str().map(str::to_owned))
            .filter(is_nvidia),
    );
    names.extend(
        texts(&config["CreateCommand"])
            .into_iter()
            .filter(|word| word.contains("nvidia.com/")),
    );
    // Every CUDA image sets the variable to "all", which means something only under NVIDIA's runtime.
    let all_counts = names.is_empty()
        && host_config["Runtime"]
            .as_str()
            .is_some_and(|runtime| runtime.contains("nvidia"));
    for variable in texts(&config["Env"]) {
        let visible = variable
            .strip_prefix("NVIDIA_VISIBLE_DEVICES=")
            .unwrap_or_default();
        names.extend(
            visible
                .split(',')
                .filter(|name| !name.is_empty() && (all_counts || *name != "all"))
                .map(str::to_owned),
        );
    }
    names
}
