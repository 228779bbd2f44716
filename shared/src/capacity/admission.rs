//! Whether a request could ever be served, and which smaller profile nearly serves it.

use std::collections::BTreeSet;

use super::allocator::OfferedSize;
use super::{Allocator, Grant, Ledger, Request, SharingMode, Size};
use crate::names::{self, Name};
use crate::{Code, Gpu, Problem, text};

/// Returns the first of `modes` that could serve the request once the node is idle.
pub fn admit(
    request: &Request,
    modes: &[SharingMode],
    gpus: &[Gpu],
    ledger: &Ledger,
) -> Result<SharingMode, Problem> {
    let allocator = Allocator::when_idle(gpus, ledger);
    if request.size.is_whole_gpu() {
        return admit_whole_gpus(request, allocator, ledger);
    }
    if let Size::Profile(written) = &request.size {
        check_profile(written, &allocator)?;
    }
    let mut most_leases = 0;
    for &mode in modes {
        let grants = allocator.clone().allocate(&Request {
            way: mode,
            ..request.clone()
        });
        if grants.len() == request.owners.len() {
            require_within_quotas(request, &grants, ledger)?;
            return Ok(mode);
        }
        most_leases = most_leases.max(grants.len());
    }
    if most_leases > 0 {
        return Err(too_many(request, most_leases, ledger));
    }

    let mut sizes: Vec<OfferedSize> = modes
        .iter()
        .flat_map(|&mode| allocator.sizes(mode, request.existing_only))
        .collect();
    sizes.sort();
    sizes.dedup();
    // A profile with a suffix such as "+me" is named only if there is no other.
    let largest = sizes
        .iter()
        .rfind(|size| !size.name.contains('+'))
        .or(sizes.last());
    if let Some(problem) = no_such_compute_instance(request, modes) {
        return Err(problem);
    }
    let mut problem = match largest {
        Some(largest) => no_such_size(request, modes, largest, &sizes),
        None => nothing_offered(request, modes, ledger),
    };
    if !allocator.whole_gpus.is_empty() {
        problem.remedy += " You can also ask for a whole GPU, with --gpus 1.";
    }
    Err(problem)
}

fn admit_whole_gpus(
    request: &Request,
    mut allocator: Allocator<'_>,
    ledger: &Ledger,
) -> Result<SharingMode, Problem> {
    let grants = allocator.allocate(request);
    if grants.len() == request.owners.len() {
        require_within_quotas(request, &grants, ledger)?;
        return Ok(SharingMode::Instance);
    }
    let message = match grants.len() {
        0 => "No GPU on this node can be leased whole.".to_owned(),
        most => format!(
            "Only {} on this node can be leased whole.",
            text::count(most, "GPU")
        ),
    };
    Err(Problem::new(
        Code::DoesNotFit,
        message,
        "That needs a GPU with MIG off that is not shared, and that an admin has marked with \
         `migdeck gpu GPU on-demand on`. A request never changes the MIG mode.",
    ))
}

/// Fails unless the text is a profile name, or an id that means the same profile on every GPU.
fn check_profile(written: &str, allocator: &Allocator<'_>) -> Result<(), Problem> {
    let Some(id) = names::profile_id(written) else {
        return Name::parse(written).map(drop);
    };
    let meanings: BTreeSet<&String> = allocator
        .mig_gpus
        .iter()
        .filter_map(|mig_gpu| names::resolve(mig_gpu.board, written).ok())
        .map(|found| &found.profile.name)
        .collect();
    match meanings.len() {
        0 => Err(Problem::new(
            Code::UnknownProfile,
            format!("No GPU with MIG on has a profile with the id {id}."),
            "`migdeck profiles` lists the names and ids.",
        )),
        1 => Ok(()),
        _ => Err(Problem::new(
            Code::UnknownProfile,
            format!("The profile id {id} means different profiles on this node's GPUs."),
            format!("Ask for {} by name.", text::list(meanings, "or")),
        )),
    }
}

/// Fails if the request alone exceeds a maximum, so that waiting would not help.
fn require_within_quotas(
    request: &Request,
    grants: &[Grant],
    ledger: &Ledger,
) -> Result<(), Problem> {
    let without_leases = Ledger {
        quotas: ledger.quotas.clone(),
        limits: ledger.limits.clone(),
        ..Ledger::default()
    };
    match without_leases.excess_during(request, grants, &(0..1)) {
        Some(excess) => Err(Problem::new(
            Code::OverQuota,
            excess.to_string(),
            "Ask for less, or ask an admin for a larger quota or limit.",
        )),
        None => Ok(()),
    }
}

/// The refusal, if the request is for a part of an instance.
fn no_such_compute_instance(request: &Request, modes: &[SharingMode]) -> Option<Problem> {
    let Size::Profile(written) = &request.size else {
        return None;
    };
    let name = Name::parse(written).ok()?;
    let is_part = name.compute.is_some_and(|compute| compute != name.slices);
    (is_part && modes.contains(&SharingMode::Instance)).then(|| {
        Problem::new(
            Code::DoesNotFit,
            format!(
                "No GPU here has a compute instance {written}, and a request can't create one."
            ),
            "Ask for a whole instance, or ask an operator to run `migdeck gpu GPU split`.",
        )
    })
}

fn too_many(request: &Request, most: usize, ledger: &Ledger) -> Problem {
    let size = &request.size;
    let message = format!(
        "This node can't provide more than {most} of {size} at once, even when it is idle."
    );
    let mut remedy = format!("Ask for {most} or fewer, or for a smaller size.");
    if ledger
        .shares
        .iter()
        .any(|share| share.way == SharingMode::Mps)
    {
        remedy += " A device under MPS serves one user.";
    }
    Problem::new(Code::DoesNotFit, message, remedy)
}

fn nothing_offered(request: &Request, modes: &[SharingMode], ledger: &Ledger) -> Problem {
    let message = match modes {
        [only] => format!(
            "Nothing on this node is open to requests by {}.",
            only.label()
        ),
        _ => "Nothing on this node is open to requests.".to_owned(),
    };
    let mut remedy = "An admin can mark a GPU with MIG on as on-demand, or share one, on the \
        Leases page or with `migdeck gpu`."
        .to_owned();
    if request.owners.iter().any(|owner| owner.uid.is_none()) && !ledger.shares.is_empty() {
        remedy += " MPS needs an account on this machine.";
    }
    Problem::new(Code::DoesNotFit, message, remedy)
}

fn no_such_size(
    request: &Request,
    modes: &[SharingMode],
    largest: &OfferedSize,
    sizes: &[OfferedSize],
) -> Problem {
    let OfferedSize { memory_mib, name } = largest;
    let remedy = format!("The largest possible size is {name}, with {memory_mib} MiB.");
    match &request.size {
        Size::MemoryMib(asked) => Problem::new(
            Code::DoesNotFit,
            format!("No GPU here can provide {asked} MiB, even when it is idle."),
            remedy,
        ),
        Size::Profile(_) if !modes.contains(&SharingMode::Instance) => Problem::new(
            Code::DoesNotFit,
            "A seat on a shared device can't be requested by profile.",
            "Give a memory size instead.",
        ),
        Size::Profile(profile) => {
            let offered = text::list(sizes.iter().map(|size| &size.name), "and");
            Problem::new(
                Code::DoesNotFit,
                format!("No GPU here can provide {profile}, even when it is idle."),
                format!("This node offers {offered}."),
            )
        }
    }
}

/// Suggests a profile that is less than 5% too small. A profile has a little less memory than its
/// name says, so a request for the amount in the name gets the next larger profile.
pub fn offer(request: &Request, gpus: &[Gpu], ledger: &Ledger) -> Option<String> {
    let Size::MemoryMib(asked) = request.size else {
        return None;
    };
    if request.way != SharingMode::Instance {
        return None;
    }
    let OfferedSize { memory_mib, name } = Allocator::when_idle(gpus, ledger)
        .sizes(request.way, request.existing_only)
        .into_iter()
        .filter(|size| size.memory_mib < asked)
        .min_by_key(|size| asked - size.memory_mib)?;
    let missing = asked - memory_mib;
    if missing.saturating_mul(20) >= asked {
        return None;
    }
    let percent = 100.0 * missing as f64 / asked as f64;
    Some(format!(
        "{name} has {memory_mib} MiB, only {percent:.1}% less than the {asked} MiB that you asked for. If that is enough, ask for it by its profile name."
    ))
}
