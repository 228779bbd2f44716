//! Recorded boards, and a short notation for GPUs and goals.

use migdeck_shared::*;
use serde_json::Value;

pub fn boards() -> Vec<(String, Board)> {
    let file: Value =
        serde_json::from_str(include_str!("../../../assets/boards/boards.json")).unwrap();
    let number = |value: &Value| value.as_u64().unwrap() as u32;
    let profile = |p: &Value| Profile {
        name: p["name"].as_str().unwrap().into(),
        id: number(&p["id"]),
        index: number(&p["enum_index"]),
        compute_slices: number(&p["compute_slices"]) as u8,
        max_instances: number(&p["max_instances"]) as u8,
        memory_mib: (p["memory_gib"].as_f64().unwrap() * 1024.0) as u64,
        sms: number(&p["sm"]),
        engines: Engines {
            copy: number(&p["ce"]),
            decode: number(&p["dec"]),
            encode: number(&p["enc"]),
            jpeg: number(&p["jpeg"]),
            optical_flow: number(&p["ofa"]),
        },
        size: number(&p["placements"]["size"]) as u8,
        starts: p["placements"]["starts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|start| number(start) as u8)
            .collect(),
    };
    let board = |b: &Value| {
        Board::from_profiles(
            b["profiles"]
                .as_array()
                .unwrap()
                .iter()
                .map(profile)
                .collect(),
        )
        .unwrap()
    };
    file["boards"]
        .as_array()
        .unwrap()
        .iter()
        .map(|b| (b["key"].as_str().unwrap().to_owned(), board(b)))
        .collect()
}

pub fn board(key: &str) -> Board {
    boards()
        .into_iter()
        .find(|(name, _)| name == key)
        .unwrap()
        .1
}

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

/// `3g.20gb@4!` is busy. `4g.20gb@0[2!,1,1]` is split, with a busy 2c. `2g.10gb@0[]` is half made.
pub fn gpu(key: &str, notation: &str) -> Gpu {
    let board = board(key);
    let mut gpu = gpu_with(&board, &Layout::default());
    for word in notation.split_whitespace() {
        let (profile, rest) = word.split_once('@').unwrap();
        let whole = format!(
            "{}{}",
            board.profile(profile).unwrap().compute_slices,
            if rest.ends_with('!') { "!" } else { "" }
        );
        let (start, parts) = rest
            .split_once('[')
            .unwrap_or((rest.trim_end_matches('!'), &whole));
        let parts: Vec<&str> = parts
            .trim_end_matches(']')
            .split(',')
            .filter(|part| !part.is_empty())
            .collect();
        let mut compute: Vec<ComputeInstance> = Vec::new();
        for part in &parts {
            let start = compute.last().map_or(0, |last| last.start + last.slices);
            compute.push(ComputeInstance {
                start,
                slices: part.trim_end_matches('!').parse().unwrap(),
            });
        }
        let mut instance = live(
            &board,
            &Instance {
                place: Place::new(profile, start.parse().unwrap()),
                compute,
            },
        );
        for (compute, _) in instance
            .compute
            .iter_mut()
            .zip(parts)
            .filter(|(_, part)| part.ends_with('!'))
        {
            compute.holds.push(process());
        }
        gpu.instances.push(instance);
    }
    gpu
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

pub fn exactly(instances: &[(&str, u8)]) -> Target {
    Goal::Layout {
        instances: instances
            .iter()
            .map(|&(name, start)| Wanted::new(Place::new(name, start), None))
            .collect(),
    }
    .into()
}

pub fn steps(plan: &GpuPlan) -> Vec<String> {
    plan.steps.iter().map(|step| plan.describe(step)).collect()
}
