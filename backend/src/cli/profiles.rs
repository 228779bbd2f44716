//! `migdeck profiles`: what each GPU offers, and what fits now.

use clap::Args;
use migdeck_shared::text::{self, escape_unsafe};
use migdeck_shared::{
    Board, Code, Gpu, GpuId, Mode, Problem, Profile, names, new_instances, planner, slices,
};
use serde::Serialize;

use super::context::{Access, Context};
use super::lookup::this_node;
use crate::output::{BOLD, DIM, json, say, table};

#[derive(Args, Clone, Debug)]
pub struct ProfilesArgs {
    /// An index, a UUID or its start, a PCI bus id, or a list such as 0,1
    #[arg(default_value = "all")]
    gpu: String,
}

#[derive(Serialize)]
struct Report<'a> {
    gpus: Vec<GpuProfiles<'a>>,
}

#[derive(Serialize)]
struct GpuProfiles<'a> {
    #[serde(flatten)]
    id: &'a GpuId,
    /// Absent on a GPU without MIG.
    mode: Option<Mode>,
    profiles: Vec<OfferedProfile<'a>>,
    /// Why no instance can be created now.
    problem: Option<Problem>,
}

#[derive(Serialize)]
struct OfferedProfile<'a> {
    #[serde(flatten)]
    profile: &'a Profile,
    /// How many more fit without destroying or moving anything. Absent if the GPU can't be read.
    fits_now: Option<usize>,
    free_starts: Vec<u8>,
}

impl ProfilesArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let node = this_node(&*context.service(Access::Read)?)?;
        let selected = names::find_gpus(&node.gpus, &self.gpu)?;
        let gpus: Vec<GpuProfiles<'_>> = selected.into_iter().map(GpuProfiles::of).collect();
        if context.as_json {
            json(&Report { gpus });
            return Ok(());
        }
        for (position, gpu) in gpus.iter().enumerate() {
            if position > 0 {
                say("");
            }
            gpu.print();
        }
        Ok(())
    }
}

impl<'a> GpuProfiles<'a> {
    fn of(gpu: &'a Gpu) -> Self {
        let mut profiles = Vec::new();
        if let Some(board) = &gpu.board {
            let offered = board.profiles.iter();
            profiles.extend(offered.map(|profile| OfferedProfile::on(gpu, board, profile)));
        }
        Self {
            id: &gpu.id,
            mode: gpu.mode(),
            profiles,
            problem: why_nothing_fits(gpu),
        }
    }

    fn print(&self) {
        let facts = text::join_with_dots([
            Some(self.id.model().to_owned()),
            self.mode.map(|mode| format!("MIG {mode}")),
        ]);
        say(format_args!("{BOLD}{}{BOLD:#}  {facts}", self.id));
        if !self.profiles.is_empty() {
            let header = ["PROFILE", "ID", "MEMORY", "SMS", "FITS NOW", "FREE STARTS"];
            table(header, self.profiles.iter().map(OfferedProfile::row), "");
        }
        if let Some(problem) = &self.problem {
            say(format_args!(
                "{DIM}{}{DIM:#}",
                escape_unsafe(&problem.to_string())
            ));
        }
    }
}

fn why_nothing_fits(gpu: &Gpu) -> Option<Problem> {
    if gpu.problem.is_some() {
        return gpu.problem.clone();
    }
    let message = match (gpu.mode(), &gpu.board) {
        (Some(Mode::On), _) => return None,
        (Some(Mode::Off), Some(_)) => "No instance fits while MIG is off.",
        (Some(Mode::Off), None) => "This driver lists no profiles while MIG is off.",
        (None, _) => return Some(planner::no_mig(gpu)),
    };
    let remedy = format!("Turn it on with `migdeck gpu {} mode on`.", gpu.id.index);
    Some(Problem::new(Code::MigOff, message, remedy))
}

impl<'a> OfferedProfile<'a> {
    fn on(gpu: &Gpu, board: &Board, profile: &'a Profile) -> Self {
        if gpu.problem.is_some() || gpu.mode() != Some(Mode::On) {
            return Self {
                profile,
                fits_now: gpu.problem.is_none().then_some(0),
                free_starts: Vec::new(),
            };
        }
        let layout = gpu.layout();
        let free_starts = slices::free_places(board, &layout)
            .filter(|(free, _)| *free == profile)
            .map(|(_, start)| start);
        Self {
            profile,
            fits_now: Some(new_instances::count_that_fits(board, &layout, profile)),
            free_starts: free_starts.collect(),
        }
    }

    fn row(&self) -> [String; 6] {
        let profile = self.profile;
        let fits = match self.fits_now {
            Some(count) => format!("{count} of {}", profile.max_instances),
            None => "unknown".into(),
        };
        let starts: Vec<String> = self.free_starts.iter().map(u8::to_string).collect();
        [
            profile.name.clone(),
            profile.id.to_string(),
            format!("{} GiB", text::gib(profile.memory_mib)),
            profile.sms.to_string(),
            fits,
            if starts.is_empty() {
                "-".into()
            } else {
                starts.join(", ")
            },
        ]
    }
}
