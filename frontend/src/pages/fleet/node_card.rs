//! One node of the fleet, with a thin grid for each GPU.

use leptos::prelude::*;
use migdeck_shared::fleet::{FitKind, FleetNode, GpuGeometry, NodeState};
use migdeck_shared::{Mode, text};

use crate::components::{columns, joined, span_of, with_code};
use crate::navigation::Tab;

#[component]
pub fn Card(node: Memo<Option<FleetNode>>) -> impl IntoView {
    let name = node
        .read_untracked()
        .as_ref()
        .map(|node| node.name.clone())
        .unwrap_or_default();
    let standing = Memo::new(move |_| {
        node.read()
            .as_ref()
            .map(|node| (node.state, node.note.clone()))
    });
    let pill = move || {
        let state = standing.read().as_ref()?.0;
        let (tone, symbol) = match state {
            NodeState::Ready => ("new", '●'),
            NodeState::Changing => ("busy", '◐'),
            NodeState::Waiting => ("unknown", '○'),
            NodeState::Problem => ("gone", '!'),
            NodeState::Stale => ("gone", '✕'),
        };
        Some(view! {
            <span class="pill ml-auto" data-tone=tone>
                {format!("{symbol} {}", text::capitalised(state.label()))}
            </span>
        })
    };
    let models = move || {
        let node = node.read();
        let mut models = Vec::from_iter(
            node.iter()
                .flat_map(|node| &node.geometry.gpus)
                .map(|gpu| gpu.model.as_str()),
        );
        models.dedup();
        joined([
            Some(models.join(", ")),
            node.as_ref()
                .filter(|node| node.geometry.simulated)
                .map(|_| "simulated".into()),
        ])
    };
    let is_stale = move || {
        standing
            .read()
            .as_ref()
            .is_some_and(|(state, _)| *state == NodeState::Stale)
    };
    view! {
        <li
            class="card relative grid grid-cols-1 gap-1.5 p-2.5 hover:border-edge"
            aria-label=name.clone()
        >
            <div class="flex items-center gap-2">
                <h2 class="shrink-0 font-mono font-semibold">
                    <a
                        class="after:absolute after:inset-0 after:z-10"
                        rel="external"
                        href=Tab::Home.href_on_node(&name, &[])
                    >
                        {name.clone()}
                    </a>
                </h2>
                <span class="truncate text-xs text-dim">{models}</span>
                {pill}
            </div>
            {move || {
                standing
                    .get()
                    .and_then(|(_, note)| note)
                    .map(|note| {
                        view! {
                            <p class="line-clamp-3 text-xs wrap-anywhere text-dim">
                                {with_code(&note)}
                            </p>
                        }
                    })
            }}
            <div
                class="grid grid-cols-[1rem_1fr] items-center gap-y-1 text-[10px]"
                class:grayscale=is_stale
            >
                {move || {
                    node.read()
                        .as_ref()
                        .map(|node| {
                            node.geometry.gpus.iter().map(|gpu| row(node, gpu)).collect_view()
                        })
                }}
            </div>
        </li>
    }
}

fn row(node: &FleetNode, gpu: &GpuGeometry) -> impl IntoView + use<> {
    let board = node
        .geometry
        .board_of(gpu)
        .filter(|_| gpu.mig.is_some_and(|mig| mig.current == Mode::On));
    let fit = node.fits.iter().find(|fit| fit.gpu == gpu.index);
    let tile = |tone: &'static str, column: Option<String>, words: String| {
        view! {
            <span class="chip" data-tone=tone style:grid-column=column>
                {words}
            </span>
        }
    };
    let instances = gpu.instances.iter().map(|it| {
        let name = it.place.profile.split('.').next().unwrap_or_default();
        tile(
            it.state.label(),
            board.map(|board| span_of(board, &it.place)),
            format!(
                "{} {name} {}",
                it.state.symbol(),
                it.holder
                    .as_deref()
                    .map_or("", |holder| holder.trim_start_matches("pod "))
            ),
        )
    });
    let verdict = fit.map(|fit| match fit.ease {
        FitKind::Idle => "idle here",
        FitKind::Free => "fits here",
        FitKind::Replacing => "in place of idle",
    });
    let whole = board.is_none().then(|| {
        tile(
            if gpu.holder.is_some() { "busy" } else { "idle" },
            None,
            joined([
                Some(gpu.mig.map_or("no MIG".into(), |mig| mig.to_string())),
                gpu.holder.clone(),
            ]),
        )
    });
    let label = joined([
        Some(format!("GPU {}: {}", gpu.index, gpu.shape())),
        fit.zip(verdict)
            .map(|(fit, verdict)| format!("{}: {verdict}", fit.place)),
    ]);
    view! {
        <span class="text-dim" aria-hidden="true">
            {gpu.index}
        </span>
        <div
            class="grid h-5.5 gap-0.5 rounded-sm bg-well inset-ring inset-ring-line"
            role="img"
            aria-label=label
            style:grid-template-columns=columns(board.map_or(1, |board| board.memory_slices()))
        >
            {instances.collect_view()}
            {whole}
            {fit
                .zip(board)
                .map(|(fit, board)| tile(
                    "new",
                    Some(span_of(board, &fit.place)),
                    format!("+ {}", verdict.unwrap_or_default()),
                ))}
        </div>
    }
}
