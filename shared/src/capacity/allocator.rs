//! The room that a node has for leases, and the best of it for one more.

use super::mig_gpu::{Candidate, Ground, Ranking, best_place};
use super::shared_device::Pool;
use super::{Grant, Ledger, Person, Request, Share, SharingMode};
use crate::planner::{self, Usage};
use crate::{Gpu, Hold, Mode, Place, Profile, text};

/// The place that a waiting request is closest to getting.
pub(super) struct Claim {
    pub place: String,
    /// Whether only leases are in its way.
    pub ends: bool,
    /// A reservation in its way that has no end, such as a pin.
    pub standing: Option<String>,
}

#[derive(Clone)]
pub struct Allocator<'a> {
    pub(super) gpus: &'a [Gpu],
    grounds: Vec<Ground<'a>>,
    pools: Vec<Pool<'a>>,
    now_ms: u64,
    pub ranking: Ranking,
}

impl<'a> Allocator<'a> {
    /// As it is now. `gpus` are marked by `ledger`.
    pub fn now(gpus: &'a [Gpu], ledger: &'a Ledger, now_ms: u64) -> Self {
        let is_resting = |gpu: &Gpu| {
            ledger
                .rests
                .iter()
                .any(|rest| rest.gpu == gpu.id.uuid && rest.until_ms > now_ms)
        };
        let mut room = Self {
            now_ms,
            ..Self::ever(gpus, ledger)
        };
        room.grounds.retain(|ground| {
            ground.gpu.problem.is_none()
                && ground.gpu.cordon.is_none()
                && ground.gpu.holds.is_empty()
        });
        for Ground {
            gpu,
            board,
            reshapes,
            usage,
            leased_for_ms,
            ..
        } in &mut room.grounds
        {
            let ends = ledger
                .live_leases(now_ms)
                .filter(|lease| lease.grant.gpu.uuid == gpu.id.uuid)
                .map(|lease| lease.expires_at_ms);
            *leased_for_ms = ends.max().map_or(0, |end| end.saturating_sub(now_ms));
            *usage = Usage::of(
                board,
                gpu.instances
                    .iter()
                    .filter(|live| live.state().is_held())
                    .map(|live| &live.place),
            );
            *reshapes &= !is_resting(gpu);
        }
        for pool in &mut room.pools {
            let (gpu, place) = (pool.gpu, pool.share.place.as_ref());
            let grants = ledger
                .live_leases(now_ms)
                .map(|lease| &lease.grant)
                .filter(|grant| grant.is_on(&gpu.id.uuid, place));
            grants.for_each(|grant| pool.seat(grant));
            // What outlives its lease, or takes more than it booked, is not there to be given.
            let used = gpu.holds_on(place).filter_map(|hold| {
                if let Hold::Process(process) = hold {
                    process.memory_mib
                } else {
                    None
                }
            });
            pool.free_mib = pool.free_mib.min(pool.total_mib.saturating_sub(used.sum()));
            pool.uid = ledger
                .mps_groups
                .iter()
                .find(|group| group.gpu == gpu.id.uuid && group.place.as_ref() == place)
                .map(|group| group.uid);
            pool.is_barred = gpu.problem.is_some()
                || gpu.cordon.is_some()
                || !gpu.holds_on(place).all(|hold| {
                    hold.is_lease() || hold.is_share() || matches!(hold, Hold::Process(_))
                });
        }
        room
    }

    /// As it would be once every lease and job had ended.
    pub(super) fn ever(gpus: &'a [Gpu], ledger: &'a Ledger) -> Self {
        let ground = |gpu: &'a Gpu| {
            let board = gpu
                .board
                .as_ref()
                .filter(|_| gpu.mode() == Some(Mode::On))?;
            let shared = gpu
                .instances
                .iter()
                .filter(|live| live.holds.iter().any(Hold::is_share))
                .map(|live| &live.place);
            Some(Ground {
                gpu,
                board,
                reshapes: gpu.on_demand,
                usage: Usage::of(board, shared),
                barred: 0,
                leased_for_ms: 0,
            })
        };
        let pool = |share: &'a Share| {
            let (gpu, place) = (
                gpus.iter().find(|gpu| gpu.id.uuid == share.gpu)?,
                share.place.as_ref(),
            );
            let total_mib = gpu.device(place).and(gpu.memory_of(place))?;
            Some(Pool {
                gpu,
                share,
                total_mib,
                free_mib: total_mib,
                free_seats: share.seats.into(),
                free_sm_percent: 100,
                uid: None,
                is_barred: false,
            })
        };
        Self {
            gpus,
            grounds: gpus.iter().filter_map(ground).collect(),
            pools: ledger.shares.iter().filter_map(pool).collect(),
            now_ms: 0,
            ranking: best_place,
        }
    }

    /// Leaves only the instances that a queued goal keeps.
    pub(super) fn keep_for(&mut self, wish: &crate::api::GpuRequest) {
        let is_meant = |gpu: &Gpu| wish.gpu.selects(gpu.id.index, &gpu.id.uuid);
        let kept = |gpu: &Gpu| {
            planner::plan(&gpu.unheld(), &wish.target())
                .map(|plan| {
                    (
                        plan.untouched().cloned().collect::<Vec<_>>(),
                        plan.changes_mode(),
                    )
                })
                .unwrap_or_default()
        };
        for ground in self
            .grounds
            .iter_mut()
            .filter(|ground| is_meant(ground.gpu))
        {
            let open = kept(ground.gpu)
                .0
                .iter()
                .fold(0, |open, place| open | ground.mask(place));
            (ground.reshapes, ground.barred) = (false, ground.barred | !open);
        }
        for pool in self.pools.iter_mut().filter(|pool| is_meant(pool.gpu)) {
            let (places, changes_mode) = kept(pool.gpu);
            pool.is_barred |= pool
                .share
                .place
                .as_ref()
                .map_or(changes_mode, |place| !places.contains(place));
        }
    }

    /// As many of the request's grants as there is room for.
    pub(super) fn take(&mut self, request: &Request) -> Vec<Grant> {
        request
            .owners
            .iter()
            .map_while(|owner| self.take_one(request, owner))
            .collect()
    }

    fn take_one(&mut self, request: &Request, owner: &Person) -> Option<Grant> {
        if request.way != SharingMode::Instance {
            // An MPS group is filled before another device is tied to one user. Otherwise the emptiest is the quickest.
            let open = self.pools.iter_mut().filter_map(|pool| {
                Some((
                    pool.grant(request)
                        .filter(|grant| pool.has_room(grant, owner))?,
                    pool,
                ))
            });
            let (grant, pool) = open.min_by_key(|(_, pool)| {
                (
                    pool.uid.is_none(),
                    usize::from(pool.share.seats) - pool.free_seats,
                )
            })?;
            pool.seat(&grant);
            pool.uid = owner.uid.filter(|_| request.way == SharingMode::Mps);
            return Some(grant);
        }
        let sites = self.grounds.iter().enumerate().flat_map(|(n, ground)| {
            ground
                .sites(request)
                .map(move |(position, start)| (n, ground, position, start))
        });
        let open = sites.filter(|(_, ground, position, start)| {
            ground.usage.admits(ground.board, *position, *start)
        });
        let lasts_ms = request.term.end(self.now_ms).saturating_sub(self.now_ms);
        let ranked = open.map(|(n, ground, position, start)| {
            (ground.candidate(position, start, lasts_ms), n, position)
        });
        let (Candidate { start, .. }, n, position) =
            ranked.min_by(|a, b| (self.ranking)(&a.0, &b.0))?;
        let Ground {
            gpu, board, usage, ..
        } = &mut self.grounds[n];
        usage.add(board, position, start);
        let profile = &board.profiles[position];
        Some(Grant {
            gpu: gpu.id.clone(),
            place: Some(Place::new(&profile.name, start)),
            way: SharingMode::Instance,
            memory_mib: profile.memory_mib,
            sm_percent: None,
        })
    }

    /// Bars to later requests what is closest to being free for this one, so that what blocks it can only get less.
    /// `own` is this room without what queued goals keep from the request. What waits for a hold with no end claims nothing.
    pub(super) fn claim(&mut self, own: &Self, request: &Request) -> Option<Claim> {
        let mut trial = own.clone();
        let missing = request.owners.len() - trial.take(request).len();
        let claims = Vec::from_iter((0..missing).map_while(|_| trial.claim_one(request)));
        let worst = claims
            .into_iter()
            .rev()
            .max_by_key(|claim| (claim.standing.is_some(), !claim.ends))?;
        if worst.standing.is_none() {
            for ((ground, before), after) in
                self.grounds.iter_mut().zip(&own.grounds).zip(trial.grounds)
            {
                (ground.usage, ground.barred) =
                    (after.usage, ground.barred | (after.barred & !before.barred));
            }
            for ((pool, before), after) in self.pools.iter_mut().zip(&own.pools).zip(trial.pools) {
                *pool = Pool {
                    is_barred: pool.is_barred || (after.is_barred && !before.is_barred),
                    ..after
                };
            }
        }
        Some(worst)
    }

    fn claim_one(&mut self, request: &Request) -> Option<Claim> {
        if request.way != SharingMode::Instance {
            let pool = self
                .pools
                .iter_mut()
                .filter(|pool| !pool.is_barred && pool.grant(request).is_some())
                .max_by_key(|pool| pool.free_seats)?;
            pool.is_barred = true;
            let sms = if request.way == SharingMode::Mps {
                format!(" and {}% of the SMs", pool.free_sm_percent)
            } else {
                String::new()
            };
            let place = format!(
                "the next seat on {}, where {}, {}{sms} are free",
                pool.gpu.id,
                text::count(pool.free_seats, "seat"),
                text::memory(pool.free_mib)
            );
            return Some(Claim {
                place,
                ends: true,
                standing: None,
            });
        }
        let blockers = |ground: &Ground<'_>, mask: u64| {
            let held = ground
                .gpu
                .instances
                .iter()
                .filter(|live| live.state().is_held() && ground.mask(&live.place) & mask != 0);
            let mut standing = held
                .clone()
                .flat_map(|live| live.all_holds())
                .filter(|hold| matches!(hold, Hold::Reservation { .. }) && !hold.is_lease());
            (
                standing.next().map(Hold::title),
                held.clone()
                    .filter(|live| !live.holds.iter().any(Hold::is_lease))
                    .count(),
                held.count(),
            )
        };
        let sites = self.grounds.iter().enumerate().flat_map(|(n, ground)| {
            ground
                .sites(request)
                .map(move |(position, start)| (n, ground, &ground.board.profiles[position], start))
        });
        let ranked = sites.map(|(n, ground, profile, start)| {
            (
                blockers(ground, profile.mask(start)),
                n,
                Place::new(&profile.name, start),
            )
        });
        let ((standing, unleased, _), n, place) =
            ranked.filter(|((.., all), ..)| *all > 0).min()?;
        let ground = &mut self.grounds[n];
        ground.barred |= ground.mask(&place);
        Some(Claim {
            place: format!(
                "{} of {}",
                text::slices(Some(ground.board), &place),
                ground.gpu.id
            ),
            ends: unleased == 0,
            standing,
        })
    }

    /// The memory of every size that one lease could have, with its name.
    pub(super) fn sizes(&self, way: SharingMode, existing_only: bool) -> Vec<(u64, String)> {
        let of_ground = |ground: &Ground<'a>| {
            let is_offered = |(position, profile): &(usize, &Profile)| {
                let is_there =
                    |start: u8| (ground.reshapes && !existing_only) || ground.has(profile, start);
                profile.starts.iter().any(|&start| {
                    is_there(start) && ground.usage.admits(ground.board, *position, start)
                })
            };
            ground
                .board
                .profiles
                .iter()
                .enumerate()
                .filter(is_offered)
                .map(|(_, profile)| profile)
                .map(|profile| (profile.memory_mib, profile.name.clone()))
                .collect::<Vec<_>>()
        };
        let seats = self
            .pools
            .iter()
            .filter(|pool| pool.share.way == way)
            .map(|pool| (pool.total_mib, format!("a seat by {}", way.label())));
        self.grounds
            .iter()
            .filter(|_| way == SharingMode::Instance)
            .flat_map(of_ground)
            .chain(seats)
            .collect()
    }
}
