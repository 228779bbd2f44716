//! A layout as a grid of box-drawing characters.

use anstyle::{AnsiColor, Style};
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Board, Instance, Layout, State, text};

use crate::output::{DIM, WARNING};

/// The columns for all slices together. With its indent and right edge, the grid fits in 80.
const WIDTH: usize = 76;

pub fn style_of(state: State) -> Style {
    match state {
        State::Busy => AnsiColor::Cyan.on_default(),
        State::Reserved => AnsiColor::Magenta.on_default(),
        State::Unknown => WARNING,
        State::Idle => Style::new(),
    }
}

/// The second line of an instance's box, and the colour of both its lines.
#[derive(Clone, Default)]
pub struct Label {
    text: String,
    style: Style,
}

impl Label {
    pub fn new(text: impl Into<String>, style: Style) -> Self {
        Self {
            text: text.into(),
            style,
        }
    }

    pub fn of_state(state: State) -> Self {
        Self::new(
            format!("{} {}", state.symbol(), state.label()),
            style_of(state),
        )
    }
}

/// One box: an instance, or a single unused slice.
struct Cell {
    /// In columns, without the edges.
    width: usize,
    profile: String,
    label: Label,
}

impl Cell {
    fn edge(&self) -> String {
        "─".repeat(self.width)
    }

    fn line(&self, text: &str) -> String {
        let style = self.label.style;
        let width = self.width;
        format!("{style}{:width$}{style:#}", fit(text, width))
    }
}

/// Draws the boxes, and the numbers of the memory slices below them.
pub fn draw(board: &Board, layout: &Layout, label_of: impl Fn(&Instance) -> Label) -> String {
    let slices = Slices::of(board, layout).memory;
    let slice_width = WIDTH / slices.len().max(1);
    let mut cells = Vec::new();
    for group in slices.chunk_by(is_same_instance) {
        let mut profile = String::new();
        let label = match &group[0] {
            Slice::Free => Label::new("free", DIM),
            Slice::Stranded => Label::new("stranded", DIM),
            Slice::Taken(place) => {
                profile.clone_from(&place.profile);
                layout
                    .get(place)
                    .map(|instance| with_split(label_of(instance), board, instance))
                    .unwrap_or_default()
            }
        };
        cells.push(Cell {
            width: group.len() * slice_width - 1,
            profile,
            label,
        });
    }
    [
        row(&cells, ["┌", "┬", "┐"], Cell::edge),
        row(&cells, ["│"; 3], |cell| cell.line(&cell.profile)),
        row(&cells, ["│"; 3], |cell| cell.line(&cell.label.text)),
        row(&cells, ["└", "┴", "┘"], Cell::edge),
        ruler(slices.len(), slice_width),
    ]
    .concat()
}

pub fn is_same_instance(left: &Slice, right: &Slice) -> bool {
    left == right && matches!(left, Slice::Taken(_))
}

/// Adds the compute instances to the label, if the instance is split.
fn with_split(mut label: Label, board: &Board, instance: &Instance) -> Label {
    if let Some(split) = text::split_of(Some(board), instance) {
        label.text += &format!(" · {split}");
    }
    label
}

fn row(
    cells: &[Cell],
    [left, between, right]: [&str; 3],
    content: impl Fn(&Cell) -> String,
) -> String {
    let contents: Vec<String> = cells.iter().map(content).collect();
    format!("  {left}{}{right}\n", contents.join(between))
}

fn ruler(slice_count: usize, slice_width: usize) -> String {
    let width = slice_width - 1;
    let numbers: String = (0..slice_count)
        .map(|slice| format!(" {slice:<width$}"))
        .collect();
    format!("  {DIM}{}{DIM:#}\n", numbers.trim_end())
}

/// Fits text into a box, with a space before it if there is room.
fn fit(text: &str, width: usize) -> String {
    let text = shorten(text, width);
    if text.chars().count() < width {
        format!(" {text}")
    } else {
        text
    }
}

/// A profile's name that is too long loses its memory size, which the box's width shows anyway.
/// Other text is cut at the end.
pub fn shorten(text: &str, width: usize) -> String {
    if text.chars().count() > width
        && let Some(short) = without_memory_size(text)
        && short.chars().count() <= width
    {
        return short;
    }
    cut(text, width)
}

/// Cuts text that is too long, and ends it with an ellipsis.
pub fn cut(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    text.chars()
        .take(width.saturating_sub(1))
        .chain(['…'])
        .collect()
}

/// Turns `1g.5gb+me` into `1g+me`.
fn without_memory_size(profile: &str) -> Option<String> {
    let (compute, _) = profile.split_once('.')?;
    let (_, suffix) = profile.split_once("gb")?;
    Some(format!("{compute}{suffix}"))
}
