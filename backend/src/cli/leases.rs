//! The commands on leases: their grammar, and those that list, renew and release.

use clap::Subcommand;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::Lease;
use migdeck_shared::{Gpu, Hold, Problem, text};

use super::output::{json, say, table, warn};
use super::{quota, request, run, time};
use crate::clock;
use crate::service::Service;

#[derive(Subcommand, Clone, Debug)]
pub enum Leases {
    /// Ask for capacity by memory size or profile, and print its UUID
    Request(request::Requesting),
    /// Run a command on a lease that lasts as long as it does
    Run(run::Running),
    /// End a lease, all those of a request, a place in the queue, or a queued change. No process is touched
    #[command(visible_alias = "cancel")]
    Release {
        /// An id, or a lease's UUID
        id: String,
    },
    /// Give a lease, or all those of a request, a new end
    Renew {
        /// An id, or a lease's UUID
        id: String,
        /// A moment, or a length from now. Only a moment can shorten it
        #[arg(long, value_name = "TIME", default_value = "8h")]
        until: String,
    },
    /// List the leases, the waiting requests and the queued changes
    #[command(name = "leases")]
    List,
    /// List, set and remove quotas
    Quota(quota::Quotas),
}

impl Leases {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List) || matches!(self, Self::Quota(quotas) if quotas.only_reads())
    }

    /// Gives the exit code of a command that it ran.
    pub fn run(
        &self,
        service: &dyn Service,
        is_read_only: bool,
        as_json: bool,
    ) -> Result<Option<i32>, Problem> {
        match self {
            Self::Run(running) => return running.run(service, is_read_only).map(Some),
            Self::Request(requesting) => requesting.run(service, is_read_only, as_json)?,
            Self::Release { id } => change(
                service,
                &CapacityChange::Release { id: id.clone() },
                as_json,
            )?,
            Self::Renew { id, until } => change(
                service,
                &CapacityChange::Renew {
                    id: id.clone(),
                    term: time::term(until)?,
                },
                as_json,
            )?,
            Self::List if as_json => json(&service.ledger()?),
            Self::List => list(service)?,
            Self::Quota(quotas) => quotas.run(service, as_json)?,
        }
        Ok(None)
    }
}

pub fn change(
    service: &dyn Service,
    change: &CapacityChange,
    as_json: bool,
) -> Result<(), Problem> {
    service.change_capacity(change).map(|done| {
        if as_json {
            json(&done)
        } else {
            say(format_args!("{}.", text::plain(&done.summary)))
        }
    })
}

fn list(service: &dyn Service) -> Result<(), Problem> {
    let ledger = service.ledger()?;
    let lease = |lease: &Lease| {
        let end = lease.tether.as_ref().map_or_else(
            || clock::local(lease.expires_at_ms),
            |tether| format!("PID {} ends", tether.pid),
        );
        [
            lease.id.to_string(),
            lease.owner.name.clone(),
            lease.grant.to_string(),
            end,
            lease.uuid.clone(),
        ]
    };
    table(
        ["LEASE", "OWNER", "HAS", "UNTIL", "UUID"],
        ledger.leases.iter().map(lease),
        "There are no leases.",
    );
    if !ledger.waiting.is_empty() {
        say("");
        let rows = ledger.waiting.iter().map(|it| {
            [
                it.id.to_string(),
                it.actor.label(),
                format!(
                    "{it} for {:.40}",
                    text::list(it.owners.iter().map(|owner| &owner.name), "and")
                ),
                clock::local(it.asked_at_ms),
                it.waits_for.clone(),
            ]
        });
        table(["REQUEST", "BY", "FOR", "SINCE", "WHY IT WAITS"], rows, "");
    }
    if !ledger.queued.is_empty() {
        say("");
        let rows = ledger.queued.iter().map(|it| {
            [
                it.id.to_string(),
                it.actor.label(),
                it.summary.clone(),
                clock::local(it.gives_up_at_ms),
                it.waits_for.clone(),
            ]
        });
        table(
            ["CHANGE", "BY", "WHAT", "GIVES UP", "WHY IT WAITS"],
            rows,
            "",
        );
    }
    for group in ledger.mps_groups.iter().filter(|group| {
        ledger
            .leases
            .iter()
            .all(|lease| !lease.grant.is_on(&group.gpu, group.place.as_ref()))
    }) {
        warn(format_args!(
            "{}'s MPS group on {} has no lease, and stays until its last client has ended.",
            group.owner, group.uuid
        ));
    }
    if !ledger.leases.is_empty() {
        service.state()?.gpus().for_each(warn_of_strangers);
    }
    Ok(())
}

fn warn_of_strangers(gpu: &Gpu) {
    for at in gpu
        .all_holds()
        .iter()
        .filter(|at| matches!(&at.hold, Hold::Process(process) if process.is_stranger))
    {
        warn(format_args!(
            "Another user's process is on a lease of {}: {}.",
            gpu.id,
            crate::service::describe_hold(at, clock::now_ms())
        ));
    }
}
