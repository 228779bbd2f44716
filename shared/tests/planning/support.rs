//! Recorded boards, and a short notation for GPUs and goals.

use migdeck_shared::*;
use serde_json::Value;

/// Every recorded board, with its key.
pub fn boards() -> Vec<(String, Board)> {
    let file: Value =
        serde_json::from_str(include_str!("../../../assets/boards/boards.json")).unwrap();
    let mut boards = Vec::new();
    for board in file["boards"].as_array().unwrap() {
        let key = board["key"].as_str().unwrap().to_owned();
        let profiles = board["profiles"].as_array().unwrap();
        let profiles = profiles.iter().map(parse_profile).collect();
        boards.push((key, Board::from_profiles(profiles).unwrap()));
    }
    boards
}

fn parse_profile(json: &Value) -> Profile {
    let number = |value: &Value| value.as_u64().unwrap() as u32;
    let starts = json["placements"]["starts"].as_array().unwrap();
    Profile {
        name: json["name"].as_str().unwrap().into(),
        id: number(&json["id"]),
        index: number(&json["enum_index"]),
        compute_slices: number(&json["compute_slices"]) as u8,
        max_instances: number(&json["max_instances"]) as u8,
        memory_mib: (json["memory_gib"].as_f64().unwrap() * 1024.0) as u64,
        sms: number(&json["sm"]),
        engines: Engines {
            copy: number(&json["ce"]),
            decode: number(&json["dec"]),
            encode: number(&json["enc"]),
            jpeg: number(&json["jpeg"]),
            optical_flow: number(&json["ofa"]),
        },
        size: number(&json["placements"]["size"]) as u8,
        starts: starts.iter().map(|start| number(start) as u8).collect(),
    }
}

pub fn board(key: &str) -> Board {
    boards()
        .into_iter()
        .find(|(name, _)| name == key)
        .unwrap()
        .1
}

/// A hold by a process that has a secret in its command line.
pub fn process() -> Hold {
    Hold::Process(Process {
        pid: 4242,
        program: Some("python".into()),
        command: Some("python --token=secret".into()),
        ..Process::default()
    })
}

pub fn live(board: &Board, instance: &Instance) -> LiveInstance {
    LiveInstance::assumed(Some(board), instance)
}

pub fn gpu_with(board: &Board, layout: &Layout) -> Gpu {
    Gpu {
        id: GpuId {
            node: "node".into(),
            uuid: "GPU-0".into(),
            index: 0,
            name: "NVIDIA Test".into(),
        },
        mig: Some(Mig::settled(Mode::On)),
        board: Some(board.clone()),
        instances: layout
            .instances()
            .iter()
            .map(|instance| live(board, instance))
            .collect(),
        ..Gpu::default()
    }
}

/// A GPU of the board `key`, with instances in a short notation. `3g.20gb@4!` is busy.
/// `4g.20gb@0[2!,1,1]` is split, and its 2c is busy. `2g.10gb@0[]` has no compute instance.
pub fn gpu(key: &str, notation: &str) -> Gpu {
    let board = board(key);
    let instances = notation
        .split_whitespace()
        .map(|word| parse_instance(&board, word))
        .collect();
    Gpu {
        instances,
        ..gpu_with(&board, &Layout::default())
    }
}

fn parse_instance(board: &Board, word: &str) -> LiveInstance {
    let (profile, rest) = word.split_once('@').unwrap();
    // Without brackets, one compute instance fills the instance.
    let all_slices = board.profile(profile).unwrap().compute_slices;
    let busy_mark = if rest.ends_with('!') { "!" } else { "" };
    let default_split = format!("{all_slices}{busy_mark}");
    let (start, split) = rest
        .split_once('[')
        .unwrap_or((rest.trim_end_matches('!'), &default_split));
    let parts: Vec<&str> = split
        .trim_end_matches(']')
        .split(',')
        .filter(|part| !part.is_empty())
        .collect();

    let mut compute = Vec::new();
    let mut next_start = 0;
    for part in &parts {
        let slices = part.trim_end_matches('!').parse().unwrap();
        compute.push(ComputeInstance {
            start: next_start,
            slices,
        });
        next_start += slices;
    }
    let place = Place::new(profile, start.parse().unwrap());
    let mut instance = live(board, &Instance { place, compute });
    for (compute, part) in instance.compute.iter_mut().zip(parts) {
        if part.ends_with('!') {
            compute.holds.push(process());
        }
    }
    instance
}

pub fn counts(counts: &[(&str, u32)]) -> Target {
    Goal::Counts {
        counts: counts
            .iter()
            .map(|(name, count)| (name.to_string(), *count))
            .collect(),
    }
    .into()
}

pub fn request(profile: &str, on_demand: bool) -> Target {
    Goal::Request {
        profile: profile.into(),
        on_demand,
    }
    .into()
}

/// A layout goal, from the profile and the start of each instance.
pub fn exactly(instances: &[(&str, u8)]) -> Target {
    Goal::Layout {
        instances: instances
            .iter()
            .map(|&(name, start)| Wanted::new(Place::new(name, start), None))
            .collect(),
    }
    .into()
}

/// Each step of a plan in words.
pub fn steps(plan: &GpuPlan) -> Vec<String> {
    plan.steps.iter().map(|step| plan.describe(step)).collect()
}
