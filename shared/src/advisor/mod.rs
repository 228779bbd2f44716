//! The layout advisor. It replays recorded demand against other layouts, and proposes the best.

mod candidates;
mod jobs;
mod replay;
mod search;
mod sentences;

use serde::{Deserialize, Serialize};

use crate::api::TimeRange;
use crate::{Board, Gpu, GpuId, GpuUuid, Layout, Mode};
use candidates::{Candidate, candidates, is_kept};
use search::{Search, Selection};

/// With less history than this, or fewer jobs, there is no advice.
const MIN_OBSERVED_MS: u64 = 3 * 24 * 3_600_000;
const MIN_JOBS: usize = 30;

/// Of more jobs than this, only the newest are replayed.
const MAX_JOBS: usize = 10_000;

/// A job or a request for one instance, as the history has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    /// When the request was made, or else when the job started.
    pub arrival_ms: u64,
    pub duration_ms: u64,
    /// What was requested, or else the job's peak.
    pub memory_mib: u64,
    /// Whether `memory_mib` is a measured peak, which needs some memory to spare.
    pub is_peak: bool,
    /// Where it ran. `None` for a request that was never served.
    pub gpu: Option<GpuUuid>,
    /// The memory of the instance that it ran on, if that is known. It never needs more than that.
    pub instance_mib: Option<u64>,
}

/// The answer of `GET /api/v1/usage/advice`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Advice {
    pub from_ms: u64,
    pub to_ms: u64,
    pub verdict: Verdict,
    /// The result, in one or two sentences.
    pub summary: String,
    /// What the replay can't know, and which GPUs it left out. Each is a sentence.
    pub caveats: Vec<String>,
    /// How many jobs and requests were replayed.
    pub replayed: u64,
    /// The GPUs whose layout should change. Empty unless the verdict is `better_layout`.
    pub changes: Vec<AdvisedChange>,
    /// The replay on today's layouts. Absent if there was none.
    pub current: Option<ReplayResult>,
    /// The replay on the proposed layouts.
    pub proposed: Option<ReplayResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    BetterLayout,
    KeepLayout,
    TooLittleData,
    /// No GPU has MIG on and a layout that an admin chooses.
    NoGpus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AdvisedChange {
    pub gpu: GpuId,
    pub board: Board,
    pub current: Layout,
    pub proposed: Layout,
}

/// How one set of layouts served the demand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReplayResult {
    pub served_at_once: u64,
    pub waited: u64,
    /// Those that fit no instance, or gave up waiting.
    pub unserved: u64,
    pub waited_hours: f64,
}

/// Judges the layouts of a node's GPUs by the demand of a period, of which `observed_ms` were
/// recorded.
pub fn advise(gpus: &[Gpu], demand: &[Demand], period: TimeRange, observed_ms: u64) -> Advice {
    let mut advice = Advice {
        from_ms: period.from_ms,
        to_ms: period.to_ms,
        verdict: Verdict::NoGpus,
        summary: sentences::NO_GPUS.into(),
        caveats: sentences::gpus_left_out(gpus),
        replayed: 0,
        changes: Vec::new(),
        current: None,
        proposed: None,
    };
    let judged: Vec<JudgedGpu> = gpus.iter().filter_map(JudgedGpu::new).collect();
    if judged.is_empty() {
        return advice;
    }

    let all_jobs = jobs::jobs_for(&judged, demand);
    if all_jobs.len() < demand.len() {
        let left_out = demand.len() - all_jobs.len();
        advice.caveats.push(sentences::jobs_left_out(left_out));
    }
    if observed_ms < MIN_OBSERVED_MS || all_jobs.len() < MIN_JOBS {
        advice.verdict = Verdict::TooLittleData;
        advice.summary = sentences::too_little_data(observed_ms, all_jobs.len());
        return advice;
    }

    let jobs = &all_jobs[all_jobs.len().saturating_sub(MAX_JOBS)..];
    let caveats = replay_caveats(&judged, jobs.len(), all_jobs.len());
    advice.caveats.splice(0..0, caveats);
    advice.replayed = jobs.len() as u64;

    let candidates: Vec<Vec<Candidate>> = judged
        .iter()
        .map(|judged| candidates(judged.gpu, judged.board))
        .collect();
    let mut search = Search::new(&candidates, jobs, &all_jobs);
    let current = search.current.total().into();
    advice.current = Some(current);
    match search.run() {
        None => {
            advice.verdict = Verdict::KeepLayout;
            advice.summary = sentences::keep_layout(&current, jobs.len());
        }
        Some(selection) => {
            let proposed = selection.outcome.total().into();
            advice.verdict = Verdict::BetterLayout;
            advice.changes = changes(&judged, &candidates, &selection);
            advice.summary =
                sentences::better_layout(&advice.changes, &current, &proposed, jobs.len());
            advice.proposed = Some(proposed);
        }
    }
    if search.stopped_early {
        advice.caveats.push(sentences::STOPPED_EARLY.into());
    }
    advice
}

/// A GPU whose layout the advisor may change.
struct JudgedGpu<'a> {
    gpu: &'a Gpu,
    board: &'a Board,
}

impl<'a> JudgedGpu<'a> {
    fn new(gpu: &'a Gpu) -> Option<Self> {
        let board = gpu.board.as_ref()?;
        Exclusion::of(gpu).is_none().then_some(Self { gpu, board })
    }
}

/// Why a GPU is left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exclusion {
    Unreadable,
    NoMig,
    MigOff,
    Cordoned,
    OnDemand,
    NoSizes,
}

impl Exclusion {
    fn of(gpu: &Gpu) -> Option<Self> {
        let mut profiles = gpu.board.iter().flat_map(|board| &board.profiles);
        let has_sizes = profiles.any(|profile| profile.memory_mib > 0);
        match gpu.mode() {
            _ if gpu.problem.is_some() => Some(Self::Unreadable),
            None => Some(Self::NoMig),
            Some(Mode::Off) => Some(Self::MigOff),
            _ if gpu.cordon.is_some() => Some(Self::Cordoned),
            _ if gpu.on_demand => Some(Self::OnDemand),
            _ if !has_sizes => Some(Self::NoSizes),
            _ => None,
        }
    }
}

fn replay_caveats(judged: &[JudgedGpu], replayed: usize, all: usize) -> Vec<String> {
    let mut caveats = sentences::method();
    if replayed < all {
        caveats.push(sentences::only_newest(replayed, all));
    }
    let with_kept_instances: Vec<u32> = judged
        .iter()
        .filter(|JudgedGpu { gpu, board }| gpu.instances.iter().any(|live| is_kept(board, live)))
        .map(|judged| judged.gpu.id.index)
        .collect();
    if !with_kept_instances.is_empty() {
        caveats.push(sentences::kept_instances(with_kept_instances));
    }
    caveats
}

fn changes(
    judged: &[JudgedGpu],
    candidates: &[Vec<Candidate>],
    selection: &Selection,
) -> Vec<AdvisedChange> {
    let mut changes = Vec::new();
    for (position, JudgedGpu { gpu, board }) in judged.iter().enumerate() {
        let index = selection.indices[position];
        if index > 0 {
            changes.push(AdvisedChange {
                gpu: gpu.id.clone(),
                board: (*board).clone(),
                current: gpu.layout(),
                proposed: candidates[position][index].layout.clone(),
            });
        }
    }
    changes
}
