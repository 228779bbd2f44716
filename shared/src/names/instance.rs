//! Existing instances, and the compute instances into which one is split.

use super::{MAX_QUOTED_CHARS, Name, resolve, uuid};
use crate::limits::{MAX_COMPUTE_INSTANCES, check_length};
use crate::{Code, Gpu, LiveInstance, Problem, text};

const HOW_TO_NAME: &str = "Give a slice number, a MIG UUID, or a profile and its start such as \
    3g.40gb@4. `migdeck status` shows the instances.";

/// An instance that a user has named.
#[derive(Clone, Copy, Debug)]
pub struct NamedInstance<'a> {
    pub gpu: &'a Gpu,
    pub instance: &'a LiveInstance,
    /// Whether the name is the UUID of only one of the instance's several compute instances.
    pub is_part: bool,
}

/// The instances that `written` names on `gpus`.
///
/// A MIG UUID, or the start of one, names one instance on any of the GPUs. A slice number,
/// `PROFILE@START` or a profile alone names one instance on each of them.
pub fn find_instances<'a>(
    gpus: &[&'a Gpu],
    written: &str,
) -> Result<Vec<NamedInstance<'a>>, Problem> {
    let written = written.trim();
    let is_position =
        written.parse::<u8>().is_ok() || written.contains('@') || Name::parse(written).is_ok();
    if !is_position {
        return Ok(vec![find_by_uuid(gpus, written)?]);
    }
    let mut found = Vec::new();
    for gpu in gpus {
        if let Some(problem) = &gpu.problem
            && gpu.instances.is_empty()
        {
            return Err(problem.clone().about(&gpu.id));
        }
        let instance = match written.parse() {
            Ok(slice) => find_on_slice(gpu, slice)?,
            Err(_) => find_by_profile(gpu, written)?,
        };
        found.push(NamedInstance {
            gpu,
            instance,
            is_part: false,
        });
    }
    Ok(found)
}

fn find_on_slice(gpu: &Gpu, slice: u8) -> Result<&LiveInstance, Problem> {
    let covers_slice = |instance: &&LiveInstance| {
        let Some(board) = &gpu.board else {
            return false;
        };
        let first = board.slice_of(instance.place.start);
        let profile = board.profile(&instance.place.profile);
        let count = profile.map_or(1, |profile| board.slice_of(profile.size));
        (first..first + count).contains(&slice)
    };
    let found = gpu.instances.iter().find(covers_slice);
    found.ok_or_else(|| not_found(format!("{} has no instance on slice {slice}.", gpu.id)))
}

fn find_by_profile<'a>(gpu: &'a Gpu, written: &str) -> Result<&'a LiveInstance, Problem> {
    let missing = || {
        not_found(format!(
            "{} has no instance {written:.MAX_QUOTED_CHARS$}.",
            gpu.id
        ))
    };
    let (name, start) = match written.split_once('@') {
        Some((name, start)) => (name, Some(start.parse::<u8>().map_err(|_| missing())?)),
        None => (written, None),
    };
    let board = gpu.board.as_ref().ok_or_else(missing)?;
    let resolved = resolve(board, name).map_err(|problem| problem.about(&gpu.id))?;
    // A near match or a compute instance's name must not select an instance to destroy.
    if resolved.warning.is_some() || resolved.compute != resolved.profile.compute_slices {
        return Err(missing());
    }
    let matching: Vec<&LiveInstance> = gpu
        .instances
        .iter()
        .filter(|instance| instance.place.profile == resolved.profile.name)
        .filter(|instance| start.is_none_or(|start| start == instance.place.start))
        .collect();
    match matching[..] {
        [only] => Ok(only),
        [] => Err(missing()),
        _ => {
            let places = matching.iter().map(|instance| &instance.place);
            Err(Problem::bad_request(
                format!(
                    "{} has several {} instances.",
                    gpu.id, resolved.profile.name
                ),
                format!("Choose {}.", text::list(places, "or")),
            ))
        }
    }
}

fn find_by_uuid<'a>(gpus: &[&'a Gpu], written: &str) -> Result<NamedInstance<'a>, Problem> {
    let mut matching = Vec::new();
    for gpu in gpus {
        for instance in &gpu.instances {
            for compute in &instance.compute {
                // Drivers before R470 name a MIG device in this way, and CUDA still accepts it.
                let old_name = format!("MIG-{}/{}/{}", gpu.id.uuid, instance.id, compute.id);
                let is_named = |own: &str| uuid::is_start_of(written, own, "mig-");
                if compute.uuid.as_deref().is_some_and(is_named)
                    || written.eq_ignore_ascii_case(&old_name)
                {
                    matching.push(NamedInstance {
                        gpu,
                        instance,
                        is_part: instance.compute.len() > 1,
                    });
                }
            }
        }
    }
    match matching[..] {
        [only] => Ok(only),
        [] => Err(not_found(format!(
            "There is no instance \"{written:.MAX_QUOTED_CHARS$}\" on {}.",
            text::gpus(gpus.iter().map(|gpu| gpu.id.index))
        ))),
        _ => Err(Problem::bad_request(
            format!("\"{written}\" is the start of several MIG UUIDs."),
            "Give more of the UUID.",
        )),
    }
}

fn not_found(message: String) -> Problem {
    Problem::new(Code::NotFound, message, HOW_TO_NAME)
}

/// The sizes of compute instances, written as `2c,1c`, `2c + 1c`, `2,1` or `2c.3g.20gb,1c.3g.20gb`.
pub fn parse_split(written: &str) -> Result<Vec<u8>, Problem> {
    let sizes: Option<Vec<u8>> = written
        .split([',', '+', ' '])
        .filter(|word| !word.is_empty())
        .map(parse_compute_size)
        .collect();
    let Some(sizes) = sizes.filter(|sizes| !sizes.is_empty()) else {
        return Err(Problem::bad_request(
            format!("\"{written:.MAX_QUOTED_CHARS$}\" is not a list of compute instance sizes."),
            "Write it like 2c,1c.",
        ));
    };
    check_length(
        "compute instances in a split",
        sizes.len(),
        MAX_COMPUTE_INSTANCES,
    )?;
    Ok(sizes)
}

fn parse_compute_size(word: &str) -> Option<u8> {
    let size = match Name::parse(word) {
        Ok(name) => name.compute.unwrap_or(name.slices),
        Err(_) => word.strip_suffix(['c', 'C']).unwrap_or(word).parse().ok()?,
    };
    (size > 0).then_some(size)
}
