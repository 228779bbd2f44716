//! Taking a request in, and renewing and releasing what it got.

use migdeck_shared::api::{Actor, DEFAULT_LEASE_MS, Entry, LeaseRequest, Method, RequestStatus};
use migdeck_shared::capacity::{self, Lease, Ledger, Person, Request, SharingMode, Size, Term};
use migdeck_shared::{Code, LeaseId, Problem, RequestId, names, text};

use super::{LeaseManager, entry, is_alive};
use crate::clock::{self, now_ms};
use crate::node::sampler::LiveState;
use crate::random;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const MAX_TERM_MS: u64 = 30 * DAY_MS;
const MAX_WAIT_MS: u64 = 7 * DAY_MS;
const MAX_LEASES_AT_ONCE: usize = 512;
const MAX_WAITING_OF_ONE: usize = 100;
const MAX_NAME_CHARS: usize = 64;

impl LeaseManager {
    /// Returns once the request is granted or has its place in the queue.
    pub fn request(
        &self,
        actor: &Actor,
        asked: &LeaseRequest,
        reason: Option<String>,
    ) -> Result<RequestStatus, Problem> {
        actor.role.may_lease()?;
        let (mut request, turn) = (self.read_request(actor, asked, reason)?, self.turn()?);
        let (ledger, gpus) = self.view()?;
        if let Some(problem) = self
            .sampler
            .latest()
            .snapshot
            .nodes
            .iter()
            .filter(|node| node.gpus.is_empty())
            .find_map(|node| node.problems.first())
        {
            return Err(problem.clone());
        }
        let has_accounts = request.owners.iter().all(|owner| owner.uid.is_some());
        let is_possible = |way: &SharingMode| {
            asked.way.is_none_or(|asked| asked == *way)
                && (*way != SharingMode::Mps || has_accounts)
                && (*way == SharingMode::Mps || asked.sm_percent.is_none())
        };
        let ways: Vec<SharingMode> = SharingMode::ALL.into_iter().filter(is_possible).collect();
        if ways.is_empty() {
            let remedy = "A share of the SMs goes with MPS, and an MPS group runs as its user. Ask with `migdeck run` on the machine, or choose another way.";
            return Err(Problem::bad_request(
                if has_accounts {
                    "Only MPS has a share of the SMs."
                } else {
                    "MPS is for those with an account on this machine."
                },
                remedy,
            ));
        }
        request.way = capacity::admit(&request, &ways, &gpus, &ledger)?;
        let (id, offer) = (
            request.id.clone(),
            capacity::offer(&request, &gpus, &ledger),
        );
        if ledger
            .waiting
            .iter()
            .filter(|other| other.actor.name == actor.name)
            .count()
            >= MAX_WAITING_OF_ONE
        {
            return Err(Problem::new(
                Code::TooMany,
                format!("You have {MAX_WAITING_OF_ONE} requests waiting."),
                "Let some be served, or release them.",
            ));
        }

        self.store.change_ledger(|ledger, entries| {
            entries.push(Entry {
                reason: request.reason.clone(),
                ..entry(actor, format!("Asked for {request}, as request {id}"), None)
            });
            ledger.waiting.push(request);
            Ok(())
        })?;
        let served = self.round(&turn);
        let answer = self.answer(&id)?;
        match answer
            .waiting
            .as_ref()
            .filter(|_| asked.no_wait || served.is_err())
        {
            None => Ok(RequestStatus { offer, ..answer }),
            Some(waiting) => {
                self.store.change_ledger(|ledger, _| {
                    ledger.waiting.retain(|other| other.id != id);
                    Ok(())
                })?;
                let why = waiting
                    .waits_for
                    .split(" It has first claim")
                    .next()
                    .unwrap_or_default();
                let remedy =
                    offer.unwrap_or_else(|| "Let it wait in the queue, or try again later.".into());
                served.and(Err(Problem::new(
                    Code::NoRoom,
                    format!("{waiting} can't be served now. {why}"),
                    remedy,
                )))
            }
        }
    }

    pub fn answer(&self, id: &RequestId) -> Result<RequestStatus, Problem> {
        let ledger = self.store.ledger()?;
        let leases: Vec<Lease> = ledger
            .live_leases(now_ms())
            .filter(|lease| lease.request == *id)
            .cloned()
            .collect();
        let waiting = ledger
            .waiting
            .iter()
            .find(|request| request.id == *id)
            .cloned();
        if leases.is_empty() && waiting.is_none() {
            let query = migdeck_shared::api::AuditQuery {
                text: Some(id.to_string()),
                limit: Some(1),
                ..Default::default()
            };
            let last = self
                .store
                .audit(&query)
                .ok()
                .and_then(|mut page| page.entries.pop())
                .filter(|entry| entry.summary.contains(id.as_str()));
            last.iter()
                .find_map(|entry| entry.problem.clone())
                .map_or(Ok(()), Err)?;
            let remedy = format!(
                "{}Ask again if you need it.",
                last.map(|entry| format!("The last on record: {}. ", entry.summary))
                    .unwrap_or_default()
            );
            return Err(Problem::new(
                Code::NotFound,
                format!("The request {id:.16} neither waits nor has a lease."),
                remedy,
            ));
        }
        Ok(RequestStatus {
            id: id.clone(),
            leases,
            waiting,
            offer: None,
        })
    }

    fn read_request(
        &self,
        actor: &Actor,
        asked: &LeaseRequest,
        reason: Option<String>,
    ) -> Result<Request, Problem> {
        let size = match (&asked.memory, &asked.profile) {
            (Some(memory), None) => Size::MemoryMib(names::parse_memory(memory)?),
            (None, Some(profile)) => Size::Profile(format!("{:.MAX_NAME_CHARS$}", profile.trim())),
            _ => {
                return Err(Problem::bad_request(
                    "A request takes a memory size or a profile, and not both.",
                    "Ask like --memory 10G, or --profile 1g.10gb.",
                ));
            }
        };
        if asked
            .sm_percent
            .is_some_and(|percent| !(1..=100).contains(&percent))
        {
            return Err(Problem::bad_request(
                "A share of the SMs is 1 to 100 percent.",
                "Leave it out for an equal part.",
            ));
        }
        let (term, now) = (
            checked(asked.term.unwrap_or(Term::ForMs(DEFAULT_LEASE_MS)))?,
            now_ms(),
        );
        Ok(Request {
            id: RequestId(format!("r{}", random::hex::<4>()?)),
            actor: actor.clone(),
            owners: self.owners(actor, asked)?,
            size,
            way: SharingMode::Instance,
            sm_percent: asked.sm_percent,
            existing_only: asked.existing_only,
            term,
            reason,
            // A process in another PID namespace can't be watched. Its lease then just runs out.
            tether: asked.tether.clone().filter(is_alive),
            asked_at_ms: now,
            gives_up_at_ms: (now + MAX_WAIT_MS).min(if let Term::UntilMs(end) = term {
                end
            } else {
                u64::MAX
            }),
            waits_for: "It has not been looked at yet.".into(),
        })
    }

    fn owners(&self, actor: &Actor, asked: &LeaseRequest) -> Result<Vec<Person>, Problem> {
        let (caller, count) = (
            self.caller(actor),
            asked.count.map_or(asked.users.len().max(1), usize::from),
        );
        if !(asked.users.len().max(1)..=MAX_LEASES_AT_ONCE).contains(&count) {
            let remedy = format!(
                "Ask for one for each user at least, and for {MAX_LEASES_AT_ONCE} at most."
            );
            return Err(Problem::bad_request(
                format!(
                    "{} can't serve {}.",
                    text::count(count, "lease"),
                    text::count(asked.users.len().max(1), "user")
                ),
                remedy,
            ));
        }
        let named = |name: &String| match name.trim() {
            name if name == caller.name => Ok(caller.clone()),
            name if name.is_empty()
                || name.chars().count() > MAX_NAME_CHARS
                || name.contains(text::is_unsafe) =>
            {
                Err(Problem::bad_request(
                    format!("\"{name:.MAX_NAME_CHARS$}\" can't be a user's name."),
                    "Give the names of their accounts.",
                ))
            }
            name => actor.role.may_act_for_others().map(|()| self.person(name)),
        };
        asked
            .users
            .iter()
            .map(named)
            .chain(std::iter::repeat_with(|| Ok(caller.clone())))
            .take(count)
            .collect()
    }

    /// Behind sudo, the lease is the user's and the processes are root's.
    pub(super) fn caller(&self, actor: &Actor) -> Person {
        let behind_sudo = actor.name.strip_suffix(Actor::SUDO_SUFFIX);
        let person = self.person(behind_sudo.unwrap_or(&actor.name));
        match actor.method {
            Some(Method::Account) if behind_sudo.is_some() || actor.name == "root" => Person {
                uid: Some(0),
                ..person
            },
            Some(Method::Account) => Person {
                uid: person.uid.or(actor
                    .name
                    .strip_prefix("uid ")
                    .and_then(|uid| uid.parse().ok())),
                ..person
            },
            _ => person,
        }
    }

    /// A name alone never makes anyone root.
    fn person(&self, name: &str) -> Person {
        let (uid, groups) = self
            .executor
            .host()
            .account(name)
            .map(|(uid, _, groups)| (uid, groups))
            .unzip();
        Person {
            name: name.to_owned(),
            uid: uid.filter(|&uid| uid != 0),
            groups: groups.unwrap_or_default(),
        }
    }

    /// Instances stay until their room is needed, and no process is touched. Gives the summary.
    pub fn release(&self, actor: &Actor, id: &str) -> Result<String, Problem> {
        actor.role.may_lease()?;
        let (summary, gpus) = self.store.change_ledger(|ledger, entries| {
            let mut gpus = Vec::new();
            if let Some(request) = ledger
                .waiting
                .extract_if(.., |request| request.id == id)
                .next()
            {
                may_touch(actor, [&request.actor.name])?;
                entries.push(entry(
                    actor,
                    format!("Took the request {id} for {request} out of the queue"),
                    None,
                ));
            } else if let Some(goal) = ledger.queued.extract_if(.., |goal| goal.id == id).next() {
                actor.role.may_repartition()?;
                entries.push(entry(
                    actor,
                    format!("Cancelled the queued change {id}: {}", goal.summary),
                    None,
                ));
            } else {
                let ids = named_leases(ledger, actor, id)?;
                for lease in ledger
                    .leases
                    .extract_if(.., |lease| ids.contains(&lease.id))
                {
                    entries.push(entry(
                        actor,
                        format!("Released {}", describe(&lease)),
                        Some(&lease.grant.gpu),
                    ));
                    gpus.push(lease.grant.gpu);
                }
            }
            Ok((summary_of(entries, "Released"), gpus))
        })?;
        self.executor
            .publish_fresh_reading(&super::grants::ordered(&gpus));
        self.settle_after_release().map(|()| summary)
    }

    pub fn renew(&self, actor: &Actor, id: &str, term: Term) -> Result<String, Problem> {
        actor.role.may_lease()?;
        let end = checked(term)?.end(now_ms());
        self.store.change_ledger(|ledger, entries| {
            let (ids, queued) = (named_leases(ledger, actor, id)?, ledger.queued.clone());
            let gpus: Vec<_> = self.sampler.latest().snapshot.gpus().cloned().collect();
            for lease in ledger
                .leases
                .iter_mut()
                .filter(|lease| ids.contains(&lease.id))
            {
                if let Some(tether) = &lease.tether {
                    return Err(Problem::new(
                        Code::Conflict,
                        format!(
                            "The lease {} lasts as long as PID {}.",
                            lease.id, tether.pid
                        ),
                        "It needs no renewing.",
                    ));
                }
                // Only a moment can shorten it.
                let end = if matches!(term, Term::ForMs(_)) {
                    end.max(lease.expires_at_ms)
                } else {
                    end
                };
                if let Some(goal) = queued.iter().find(|goal| {
                    end > lease.expires_at_ms.max(goal.not_before_ms)
                        && super::queued_changes::waits_for(
                            goal,
                            &lease.grant.gpu,
                            lease.grant.place.as_ref(),
                            &gpus,
                        )
                }) {
                    let message = format!(
                        "The queued change {} waits for the lease {}.",
                        goal.id, lease.id
                    );
                    return Err(Problem::new(
                        Code::Conflict,
                        message,
                        "Ask for a new lease. What runs on this one is not ended when it runs out.",
                    ));
                }
                lease.expires_at_ms = end;
                entries.push(entry(
                    actor,
                    format!("Renewed {}, until {}", describe(lease), clock::local(end)),
                    Some(&lease.grant.gpu),
                ));
            }
            Ok(summary_of(entries, "Renewed"))
        })
    }
}

/// "ana's lease l1a2b3c4d of 1g.10gb on GPU 0".
pub(super) fn describe(lease: &Lease) -> String {
    format!(
        "{}'s lease {} of {}",
        lease.owner.name, lease.id, lease.grant
    )
}

fn summary_of(entries: &[Entry], verb: &str) -> String {
    if let [only] = entries {
        only.summary.clone()
    } else {
        format!("{verb} {}", text::count(entries.len(), "lease"))
    }
}

/// A shared device's UUID means the caller's own leases on it.
fn named_leases(ledger: &Ledger, actor: &Actor, id: &str) -> Result<Vec<LeaseId>, Problem> {
    let is_own = |lease: &Lease| Actor::person(&lease.owner.name) == Actor::person(&actor.name);
    let is_meant = |lease: &&Lease| {
        lease.id == id
            || lease.request == id
            || (lease.uuid == id && (lease.grant.way == SharingMode::Instance || is_own(lease)))
    };
    let leases: Vec<&Lease> = ledger.live_leases(now_ms()).filter(is_meant).collect();
    leases
        .iter()
        .try_for_each(|lease| may_touch(actor, [&lease.owner.name, &lease.asked_by]))?;
    match leases.is_empty() {
        true => Err(Problem::new(
            Code::NotFound,
            format!("No lease has the id or the UUID {id:.64}."),
            "It may have run out. `migdeck leases` lists those that there are.",
        )),
        false => Ok(leases.iter().map(|lease| lease.id.clone()).collect()),
    }
}

fn may_touch<const N: usize>(actor: &Actor, people: [&String; N]) -> Result<(), Problem> {
    if people
        .iter()
        .any(|name| Actor::person(name) == Actor::person(&actor.name))
    {
        Ok(())
    } else {
        actor.role.may_act_for_others()
    }
}

fn checked(term: Term) -> Result<Term, Problem> {
    let now = now_ms();
    match (now + 1..=now + MAX_TERM_MS).contains(&term.end(now)) {
        true => Ok(term),
        false => Err(Problem::bad_request(
            if term.end(now) <= now {
                "That time has passed. A day alone means its beginning."
            } else {
                "A lease must end within the next 30 days."
            },
            "Give a time like 8h or \"2026-03-09 17:00\", and renew it if you need longer.",
        )),
    }
}
