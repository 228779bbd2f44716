//! Whether a request could ever be served, and the smaller profile that nearly serves it.

use super::{Allocator, Ledger, Request, SharingMode, Size};
use crate::names::Name;
use crate::{Code, Gpu, Problem, text};

/// The first of `ways` that could serve the request once the node is idle.
pub fn admit(
    request: &Request,
    ways: &[SharingMode],
    gpus: &[Gpu],
    ledger: &Ledger,
) -> Result<SharingMode, Problem> {
    if let Size::Profile(name) = &request.size {
        Name::parse(name)?;
    }
    let (room, mut most) = (Allocator::ever(gpus, ledger), 0);
    for &way in ways {
        let grants = room.clone().take(&Request {
            way,
            ..request.clone()
        });
        if grants.len() == request.owners.len() {
            let over = |excess| {
                Problem::new(
                    Code::OverQuota,
                    excess,
                    "Ask for less, or ask an admin for a larger quota.",
                )
            };
            return Ledger {
                quotas: ledger.quotas.clone(),
                ..Ledger::default()
            }
            .excess(&request.owners, &grants, 0)
            .map(over)
            .map_or(Ok(way), Err);
        }
        most = most.max(grants.len());
    }
    let mut sizes: Vec<(u64, String)> = ways
        .iter()
        .flat_map(|&way| room.sizes(way, request.existing_only))
        .collect();
    sizes.sort();
    sizes.dedup();
    let open_up = "An admin can mark a GPU with MIG on as on-demand, or share one, on the Requests page or with `migdeck gpu`.";
    let (message, remedy) = match (
        sizes
            .iter()
            .rfind(|(_, name)| !name.contains(['+']))
            .or(sizes.last()),
        &request.size,
    ) {
        _ if most > 0 => (
            format!(
                "This node could never serve more than {most} of {} at once.",
                request.size
            ),
            format!(
                "Ask for {most} or fewer, or for a smaller size.{}",
                if ledger
                    .shares
                    .iter()
                    .any(|share| share.way == SharingMode::Mps)
                {
                    " A device under MPS serves one user."
                } else {
                    ""
                }
            ),
        ),
        (None, _) => (
            format!(
                "Nothing on this node is open to requests{}.",
                if let [only] = ways {
                    format!(" by {}", only.label())
                } else {
                    String::new()
                }
            ),
            format!(
                "{open_up}{}",
                if request.owners.iter().any(|owner| owner.uid.is_none())
                    && !ledger.shares.is_empty()
                {
                    " MPS takes an account on this machine."
                } else {
                    ""
                }
            ),
        ),
        (Some(_), Size::Profile(_)) if !ways.contains(&SharingMode::Instance) => (
            "A seat has no profile.".into(),
            "Ask for it by memory.".into(),
        ),
        (Some((mib, name)), Size::MemoryMib(asked)) => (
            format!("No GPU here could ever serve {asked} MiB."),
            format!("The largest that could be is {name}, with {mib} MiB."),
        ),
        (Some((mib, name)), Size::Profile(_)) => {
            let names = text::list(sizes.iter().map(|(_, name)| name), "and");
            (
                format!("No GPU here could ever serve {}.", request.size),
                format!(
                    "The largest that could be is {name}, with {mib} MiB. On offer are {names}."
                ),
            )
        }
    };
    Err(Problem::new(Code::DoesNotFit, message, remedy))
}

/// A profile's name promises a little more than it has, so a request for that much gets the next size up.
pub fn offer(request: &Request, gpus: &[Gpu], ledger: &Ledger) -> Option<String> {
    let Size::MemoryMib(asked) = request.size else {
        return None;
    };
    let sizes = Allocator::ever(gpus, ledger).sizes(request.way, request.existing_only);
    let near = sizes.iter().filter(|(mib, _)| {
        request.way == SharingMode::Instance
            && *mib < asked
            && (asked - mib).saturating_mul(20) < asked
    });
    let (mib, name) = near.min_by_key(|(mib, _)| asked - mib)?;
    Some(format!(
        "{name} has {mib} MiB, only {:.1}% less than the {asked} asked for. If that will do, ask for it by its profile.",
        100.0 * (asked - mib) as f64 / asked as f64
    ))
}
