//! Who is on an instance or a GPU, in the words of a tile.

use crate::text::{self, escape_unsafe};
use crate::{Gpu, Hold, Owner, Process};

/// A summary of the holds of one instance or GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupants {
    /// The users, or else the kind of holder: "alice", "alice, bob", "Reserved".
    pub who: String,
    /// "python train.py · Slurm job 48213".
    pub what: String,
    /// "on alice's lease", if another user runs on it.
    pub warning: Option<String>,
}

impl Occupants {
    /// `None` if there are no holds.
    pub fn of(holds: &[&Hold]) -> Option<Self> {
        let processes: Vec<&Process> = holds.iter().filter_map(|hold| hold.process()).collect();
        let owners: Vec<&Owner> = holds.iter().filter_map(|hold| hold.owner()).collect();
        let lease_holders = distinct(owners.iter().filter_map(|owner| match owner {
            Owner::Lease { of, .. } => Some(of.clone()),
            _ => None,
        }));
        let mut users = distinct(processes.iter().filter_map(|process| process.user_name()));
        let has_stranger = processes.iter().any(|process| process.is_stranger);
        let warning =
            has_stranger.then(|| format!("on {}'s lease", text::list(&lease_holders, "and")));

        let first = Hold::most_important(holds.iter().copied())?;
        let what = match first {
            Hold::Process(_) => describe_processes(&processes, &owners),
            Hold::Reservation {
                owner: Owner::Pin { by, note },
            } if lease_holders.is_empty() => {
                users.push(by.clone());
                escape_unsafe(&format!("pinned: {note}"))
            }
            Hold::Reservation { .. } if !lease_holders.is_empty() => {
                users = lease_holders;
                "leased".to_owned()
            }
            other => other.title(),
        };
        let who = if users.is_empty() {
            text::capitalised(first.state().label())
        } else {
            escape_unsafe(&users.join(", "))
        };
        Some(Self {
            who,
            what,
            warning: warning.as_deref().map(escape_unsafe),
        })
    }
}

/// The first process, the job, pod or container that it belongs to, and how many more there are.
fn describe_processes(processes: &[&Process], reservations: &[&Owner]) -> String {
    let first = processes.first();
    // A reservation knows a pod's name, and a process only its id.
    let reserved_for = reservations
        .iter()
        .copied()
        .find(|owner| owner.is_workload());
    let owner = reserved_for.or(first.and_then(|process| process.owner.as_ref()));
    text::join_with_dots([
        first.map(|process| process.title()),
        owner.map(|owner| escape_unsafe(&owner.to_string())),
        (processes.len() > 1).then(|| format!("+{} more", processes.len() - 1)),
    ])
}

/// A sentence for each reason why a list of the processes on these GPUs may be incomplete.
pub fn process_list_gaps(gpus: &[Gpu]) -> Vec<String> {
    let mut gaps = Vec::new();
    for gpu in gpus {
        let unknown = gpu
            .all_holds()
            .into_iter()
            .find_map(|held| match held.hold {
                Hold::Unknown { cause } => Some(format!("{}.", text::capitalised(&cause))),
                _ => None,
            });
        let problem = gpu.problem.as_ref().map(ToString::to_string);
        if let Some(cause) = problem.or(unknown) {
            gaps.push(format!(
                "The list may be incomplete for {}. {cause}",
                gpu.id
            ));
        }
    }
    gaps
}

/// The names in the order in which they first appear.
fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}
