//! Finds the names of NVIDIA devices in a runtime's "inspect" answer for a container.

use serde_json::Value;

/// Limits the list that `--gpus COUNT` expands to.
const MAX_GPU_COUNT: i64 = 64;

/// Every name that the container's configuration has for a GPU or a MIG device.
pub fn device_names(inspected: &Value) -> Vec<String> {
    let config = &inspected["Config"];
    let host_config = &inspected["HostConfig"];

    let mut names = Vec::new();
    for request in items(&host_config["DeviceRequests"]) {
        names.extend(requested_devices(request));
    }
    // `--device /dev/nvidia0`
    for device in items(&host_config["Devices"]) {
        if let Some(path) = device["PathOnHost"].as_str()
            && path.contains("nvidia")
        {
            names.push(path.to_owned());
        }
    }
    // Podman keeps CDI names only in the command line that created the container.
    for word in strings(&config["CreateCommand"]) {
        if word.contains("nvidia.com/") {
            names.push(word.to_owned());
        }
    }
    // Every CUDA image sets NVIDIA_VISIBLE_DEVICES to "all". That has an effect only under NVIDIA's
    // runtime, and only if the container names no devices in another way.
    let runtime = host_config["Runtime"].as_str().unwrap_or_default();
    let all_has_effect = names.is_empty() && runtime.contains("nvidia");
    let visible = strings(&config["Env"])
        .filter_map(|variable| variable.strip_prefix("NVIDIA_VISIBLE_DEVICES="))
        .flat_map(|list| list.split(','))
        .filter(|&name| !name.is_empty() && (all_has_effect || name != "all"));
    names.extend(visible.map(str::to_owned));
    names
}

/// The devices of a `--gpus` option, or of a `--device` option with a CDI name.
fn requested_devices(request: &Value) -> Vec<String> {
    let is_other_vendors_cdi_name = |id: &str| id.contains('=') && !id.contains("nvidia");
    let mut names: Vec<String> = strings(&request["DeviceIDs"])
        .filter(|id| !is_other_vendors_cdi_name(id))
        .map(str::to_owned)
        .collect();
    let count = request["Count"].as_i64().unwrap_or(0);
    if count < 0 {
        names.push("all".into());
    } else {
        names.extend((0..count.min(MAX_GPU_COUNT)).map(|index| index.to_string()));
    }
    names
}

/// The items of an array. Any other value has none.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn strings(value: &Value) -> impl Iterator<Item = &str> {
    items(value).filter_map(Value::as_str)
}
