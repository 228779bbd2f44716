//! `migdeck status`: each GPU's grid, with what runs on it.

use migdeck_shared::slices::Slices;
use migdeck_shared::text::{self, plain};
use migdeck_shared::{Gpu, Hold, LiveInstance, Mode, Node, Problem, planner};

use super::grid::{self, BOLD, DIM, WARNING};
use super::output::{json, say, warn};
use crate::service::Service;
use crate::store::Store;

/// Fails only if there is no GPU to show.
pub fn run(service: &dyn Service, store: &Store, as_json: bool) -> Result<(), Problem> {
    let snapshot = service.state()?;
    if let Some(problem) = snapshot
        .nodes
        .iter()
        .filter(|node| node.gpus.is_empty())
        .find_map(|node| node.problems.first())
    {
        return Err(problem.clone());
    }
    if as_json {
        json(&snapshot);
        return Ok(());
    }
    for node in &snapshot.nodes {
        say(heading(node));
        node.problems.iter().for_each(warn);
        node.gpus.iter().for_each(|gpu| {
            say(format_args!(
                "\n{}",
                describe(gpu, snapshot.now_ms).trim_end()
            ))
        });
    }
    super::recover::open_operations(store, &snapshot.operations)
        .iter()
        .for_each(warn);
    Ok(())
}

fn heading(node: &Node) -> String {
    let facts = [
        node.driver_version
            .as_ref()
            .map(|version| format!("driver {version}")),
        node.simulated.then(|| "Simulated".into()),
        node.read_only.then(|| "read-only".into()),
    ];
    format!(
        "{BOLD}{}{BOLD:#}{}",
        plain(&node.name),
        facts
            .into_iter()
            .flatten()
            .map(|fact| format!(" · {fact}"))
            .collect::<String>()
    )
}

fn describe(gpu: &Gpu, now_ms: u64) -> String {
    let layout = gpu.layout();
    // Where the instances could not be listed, an empty grid would be a lie.
    let board = gpu
        .board
        .as_ref()
        .filter(|_| gpu.mode() == Some(Mode::On) && (gpu.problem.is_none() || !layout.is_empty()));
    let telemetry = gpu.telemetry;
    let facts = [
        Some(gpu.id.model().to_owned()),
        gpu.mig.map(|mig| mig.to_string()),
        gpu.read_only.then(|| "read-only".into()),
        gpu.cordon.is_some().then(|| "cordoned".into()),
        gpu.on_demand.then(|| "on-demand".into()),
        board
            .map(|board| Slices::of(board, &layout).summary())
            .or(telemetry.memory.map(text::memory_use)),
        telemetry
            .utilisation_percent
            .map(|percent| format!("{percent} %")),
        telemetry
            .temperature_c
            .map(|degrees| format!("{degrees} °C")),
        telemetry.power_w.map(|watts| format!("{watts} W")),
        gpu.pci_bus_id.as_ref().map(|id| format!("PCI {id}")),
    ];
    let mut out = format!(
        "{BOLD}{}{BOLD:#}  {}\n",
        gpu.id,
        facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    );
    match (&gpu.problem, gpu.mode()) {
        (Some(problem), _) => {
            out += &format!(
                "  {WARNING}! {}{WARNING:#}\n    {}\n",
                plain(&problem.message),
                problem.remedy
            )
        }
        (None, None) => out += &format!("  {DIM}{}{DIM:#}\n", planner::no_mig(gpu)),
        (None, Some(Mode::Off)) if !gpu.read_only => {
            out += &format!(
                "  {DIM}To partition it, run `migdeck gpu {} mode on`, or drop a profile on it in the page.{DIM:#}\n",
                gpu.id.index
            )
        }
        (None, Some(_)) => {}
    }
    let index = gpu.id.index;
    let differs = gpu.wanted.as_ref().filter(|_| gpu.pending_notice().is_none()).map(|wanted| {
        let what = if gpu.unadopted { "Changed outside migdeck" } else { "Not as last applied" };
        format!("{what}. It was: {wanted}. Keep this with `migdeck gpu {index} adopt`, or go back with `migdeck gpu {index} return`.")
    });
    let xids = gpu.xids.iter().map(|xid| {
        let ago = text::duration(now_ms.saturating_sub(xid.at_ms));
        let advice = gpu
            .advice_for(xid)
            .map(|advice| format!(" {advice}"))
            .unwrap_or_default();
        format!("{}, {ago} ago.{advice}", xid.describe(gpu.board.as_ref()))
    });
    let standing = [
        gpu.cordon_notice(),
        gpu.recovery_notice(),
        gpu.pending_notice(),
    ];
    let notices = standing
        .iter()
        .flatten()
        .map(Problem::to_string)
        .chain(differs)
        .chain(xids);
    out.extend(notices.map(|notice| format!("  {WARNING}!{WARNING:#} {notice}\n")));
    if let Some(board) = board {
        out += &grid::draw(board, &layout, |instance| {
            gpu.instance(&instance.place)
                .map(|live| grid::label_of(live.state()))
                .unwrap_or_default()
        });
    }
    out.extend(gpu.holds.iter().map(|hold| hold_line(hold, now_ms)));
    out.extend(
        gpu.instances
            .iter()
            .map(|instance| instance_lines(gpu, instance, now_ms)),
    );
    out
}

fn instance_lines(gpu: &Gpu, instance: &LiveInstance, now_ms: u64) -> String {
    let facts = [
        Some(text::place(gpu.board.as_ref(), &instance.place)),
        instance.memory.map(text::memory_use),
        instance
            .utilisation_percent
            .map(|percent| format!("{percent} % SM")),
        Some(format!("GI {}", instance.id)),
        gpu.profile_id(&instance.place)
            .map(|id| format!("profile {id}")),
    ];
    let style = grid::style_of(instance.state());
    let mut out = format!(
        "  {style}{}{style:#} {}\n",
        instance.state().symbol(),
        facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    );
    out.extend(instance.holds.iter().map(|hold| hold_line(hold, now_ms)));
    for compute in &instance.compute {
        let size = if instance.compute.len() > 1 {
            format!("{}c ", compute.geometry.slices)
        } else {
            String::new()
        };
        let uuid = compute.uuid.as_deref().unwrap_or("no UUID");
        out += &format!("    {DIM}CI {} · {size}{uuid}{DIM:#}\n", compute.id);
        out.extend(compute.holds.iter().map(|hold| hold_line(hold, now_ms)));
    }
    out
}

fn hold_line(hold: &Hold, now_ms: u64) -> String {
    let line = match hold {
        Hold::Process(process) => [process.title()]
            .into_iter()
            .chain(process.memory_mib.map(text::memory))
            .chain(process.facts(now_ms))
            .collect::<Vec<_>>()
            .join(" · "),
        other => text::capitalised(other.predicate().trim_start_matches("is ")),
    };
    format!("      {}\n", plain(&line))
}
