//! A layout as a grid of box-drawing characters.

use anstyle::{AnsiColor, Style};
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Board, Instance, Layout, State, text};

/// Columns for all the slices together, so that the grid fits 80 with its indent and last edge.
const WIDTH: usize = 76;

pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();

pub fn style_of(state: State) -> Style {
    match state {
        State::Busy => AnsiColor::Cyan.on_default(),
        State::Reserved => AnsiColor::Magenta.on_default(),
        State::Unknown => WARNING,
        State::Idle => Style::new(),
    }
}

/// The word for a state, with its shape and its colour.
pub fn label_of(state: State) -> (String, Style) {
    (
        format!("{} {}", state.symbol(), state.label()),
        style_of(state),
    )
}

struct Cell {
    slices: usize,
    lines: [String; 2],
    style: Style,
}

/// `label` gives the second line of each instance's box.
pub fn draw(
    board: &Board,
    layout: &Layout,
    label: impl Fn(&Instance) -> (String, Style),
) -> String {
    let memory = Slices::of(board, layout).memory;
    let step = WIDTH / memory.len().max(1);
    let cell = |run: &[Slice]| {
        let (lines, style) = match &run[0] {
            Slice::Taken(place) => {
                let (state, style) = layout.get(place).map(&label).unwrap_or_default();
                let split = layout
                    .get(place)
                    .and_then(|instance| text::split_of(Some(board), instance));
                (
                    [
                        place.profile.clone(),
                        split.map_or(state.clone(), |split| format!("{state} · {split}")),
                    ],
                    style,
                )
            }
            Slice::Free => ([String::new(), "free".into()], DIM),
            Slice::Stranded => ([String::new(), "stranded".into()], DIM),
        };
        Cell {
            slices: run.len(),
            lines,
            style,
        }
    };
    let cells: Vec<Cell> = memory
        .chunk_by(|a, b| a == b && matches!(a, Slice::Taken(_)))
        .map(cell)
        .collect();
    let row = |[left, between, right]: [&str; 3], fill: &dyn Fn(&Cell, usize) -> String| {
        format!(
            "  {left}{}{right}\n",
            cells
                .iter()
                .map(|cell| fill(cell, cell.slices * step - 1))
                .collect::<Vec<_>>()
                .join(between)
        )
    };
    let edge = |_: &Cell, width: usize| "─".repeat(width);
    let line = |n: usize| {
        row(["│"; 3], &|cell, width| {
            format!("{0}{1:width$}{0:#}", cell.style, fit(&cell.lines[n], width))
        })
    };
    let ruler: String = (0..memory.len())
        .map(|slice| format!(" {slice:<0$}", step - 1))
        .collect();
    [
        row(["┌", "┬", "┐"], &edge),
        line(0),
        line(1),
        row(["└", "┴", "┘"], &edge),
        format!("  {DIM}{}{DIM:#}\n", ruler.trim_end()),
    ]
    .concat()
}

/// A name that is too long loses its memory size, which the box's width shows anyway, before it loses its suffix.
fn fit(text: &str, width: usize) -> String {
    let short = text
        .split_once('.')
        .zip(text.split_once("gb"))
        .map(|((slices, _), (_, suffix))| format!("{slices}{suffix}"));
    match short.filter(|short| short.chars().count() <= width) {
        _ if text.chars().count() < width => format!(" {text}"),
        _ if text.chars().count() == width => text.to_owned(),
        Some(short) => fit(&short, width),
        None => text.chars().take(width - 1).chain(['…']).collect(),
    }
}
