//! `migdeck request`, and the waiting that `run` shares with it.

use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use migdeck_shared::api::{LeaseRequest, RequestStatus};
use migdeck_shared::capacity::SharingMode;
use migdeck_shared::text::plain;
use migdeck_shared::{Code, Problem};

use super::output::{json, print, remark, say};
use super::{class_list, time};
use crate::clock;
use crate::service::{Service, leases_csv};

const POLL: Duration = Duration::from_millis(250);
/// The queue outlives a restart of the daemon, and so does the waiting.
const RESTART: Duration = Duration::from_secs(300);

#[derive(ValueEnum, Clone, Copy, Debug)]
enum Asked {
    Instance,
    Mps,
    TimeSlicing,
}

#[derive(Args, Clone, Debug)]
pub struct Wish {
    /// At least this much: 10G and 10 GB are decimal, 10Gi and 10240MiB binary
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// This profile, such as 1g.10gb
    #[arg(long)]
    profile: Option<String>,
    /// [default: an instance, or a seat where no instance could ever serve it]
    #[arg(long, ignore_case = true)]
    way: Option<Asked>,
    /// The share of the SMs under MPS [default: an equal part for each seat]
    #[arg(long, value_name = "PERCENT")]
    sms: Option<u8>,
    /// Refuse instead of waiting in the queue
    #[arg(long)]
    no_wait: bool,
    /// What for, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Args, Clone, Debug)]
pub struct Requesting {
    #[command(flatten)]
    wish: Wish,
    /// So many leases, all or none. They are printed as CSV
    #[arg(long)]
    count: Option<u16>,
    /// One lease for each: names with commas between, or @FILE with one on each line
    #[arg(long = "for", value_name = "USERS")]
    users: Option<String>,
    /// When the lease ends: 2h, friday, "2026-03-09 17:00" [default: 8 hours after it is granted]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print its variables for a shell to eval, which MPS needs
    #[arg(long, conflicts_with_all = ["count", "users"])]
    env: bool,
}

impl Wish {
    pub fn request(&self, is_read_only: bool, keeps_lease: bool) -> LeaseRequest {
        LeaseRequest {
            memory: self.memory.clone(),
            profile: self.profile.clone(),
            way: self.way.map(|way| SharingMode::ALL[way as usize]),
            sm_percent: self.sms,
            no_wait: self.no_wait,
            existing_only: is_read_only,
            reason: self.reason.clone(),
            tether: crate::node::leases::tether(keeps_lease),
            ..LeaseRequest::default()
        }
    }
}

/// Returns with the leases. If this process ends first, its tether takes the request out of the queue.
pub fn granted(service: &dyn Service, request: &LeaseRequest) -> Result<RequestStatus, Problem> {
    let mut answer = service.request(request)?;
    let (offer, mut said, mut heard) = (answer.offer.clone(), String::new(), Instant::now());
    offer.iter().for_each(remark);
    while let Some(waiting) = &answer.waiting {
        if std::mem::replace(&mut said, waiting.waits_for.clone()) != said {
            remark(format_args!(
                "Waiting, as request {}. {}",
                answer.id,
                plain(&said)
            ));
        }
        std::thread::sleep(POLL);
        match service.request_status(&answer.id) {
            Err(problem) if problem.code == Code::Unreachable && heard.elapsed() < RESTART => {}
            newer => (answer, heard) = (newer?, Instant::now()),
        }
    }
    Ok(RequestStatus { offer, ..answer })
}

impl Requesting {
    pub fn run(
        &self,
        service: &dyn Service,
        is_read_only: bool,
        as_json: bool,
    ) -> Result<(), Problem> {
        let request = LeaseRequest {
            count: self.count,
            users: self
                .users
                .as_deref()
                .map(class_list::read)
                .transpose()?
                .unwrap_or_default(),
            term: self.until.as_deref().map(time::term).transpose()?,
            ..self.wish.request(is_read_only, false)
        };
        let answer = granted(service, &request)?;
        let Some(first) = answer.leases.first().filter(|_| !as_json) else {
            json(&answer);
            return Ok(());
        };
        let is_class = self.count.is_some_and(|count| count > 1) || self.users.is_some();
        match (is_class, self.env) {
            (true, _) => print(&leases_csv(&answer.leases)?)?,
            (_, true) => first.variables.iter().for_each(|(name, value)| {
                say(format_args!(
                    "export {name}='{}'",
                    value.replace('\'', r"'\''")
                ))
            }),
            _ => say(&first.uuid),
        }
        let (what, id) = if is_class {
            (
                migdeck_shared::text::count(answer.leases.len(), "lease"),
                answer.id.as_str(),
            )
        } else {
            (first.grant.to_string(), first.id.as_str())
        };
        remark(format_args!(
            "Leased {what}, until {}. `migdeck release {id}` ends that.",
            clock::local(first.expires_at_ms)
        ));
        let strangers = Vec::from_iter(
            answer
                .leases
                .iter()
                .filter(|lease| lease.owner.uid.is_none() && self.users.is_some())
                .map(|lease| plain(&lease.owner.name)),
        );
        if !strangers.is_empty() {
            super::output::warn(format_args!(
                "This machine has no account for {}. Check for a heading or a slip among the names.",
                migdeck_shared::text::list(strangers, "and")
            ));
        }
        if first.grant.way == SharingMode::Mps && !self.env && !is_class {
            remark(format_args!(
                "For MPS, also set: {}",
                Vec::from_iter(
                    first
                        .variables
                        .iter()
                        .map(|(name, value)| format!("{name}={value}"))
                )
                .join(" ")
            ));
        }
        remark(
            "Leases are cooperative: nothing keeps another user off the device, but migdeck flags them.",
        );
        Ok(())
    }
}
