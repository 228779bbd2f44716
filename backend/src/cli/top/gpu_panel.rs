//! One GPU in `migdeck top`: a heading, and a box for each instance.

use migdeck_shared::occupants::Occupants;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::text::{self, escape_unsafe};
use migdeck_shared::{Board, Gpu, Hold, LiveInstance, Mode, State};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph};

use crate::cli::grid::{self, is_same_instance};

pub const HEIGHT: u16 = 4;

/// One box. Its title and its readings are written on its edges.
#[derive(Default)]
struct Tile {
    title: String,
    text: String,
    readings: Vec<String>,
    style: Style,
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, gpu: &Gpu) {
    let [heading_area, tiles_area] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    frame.render_widget(heading(gpu), heading_area);
    match (&gpu.problem, gpu.mode(), &gpu.board) {
        (Some(problem), ..) => {
            let tile = Tile {
                text: format!("! {}", escape_unsafe(&problem.message)),
                style: style_of(State::Unknown),
                ..Tile::default()
            };
            tile.draw(frame, tiles_area);
        }
        (None, Some(Mode::On), Some(board)) => draw_slices(frame, tiles_area, gpu, board),
        _ => Tile::of_whole_gpu(gpu).draw(frame, tiles_area),
    }
}

fn heading(gpu: &Gpu) -> Line<'static> {
    // With MIG on, a hold on the whole GPU has no box to appear in.
    let has_boxes = gpu.mode() == Some(Mode::On);
    let whole_hold = Hold::most_important(&gpu.holds).filter(|_| has_boxes);
    let warnings = text::join_with_dots([
        gpu.cordon.is_some().then(|| "cordoned".into()),
        gpu.needed_recovery()
            .map(|_| "needs a reset or a reboot".into()),
        gpu.unadopted.then(|| "changed outside migdeck".into()),
        whole_hold.map(Hold::title),
    ]);
    let facts = text::join_with_dots([
        Some(gpu.id.model().to_owned()),
        gpu.mig.map(|mig| mig.to_string()),
        text::sensor_readings(gpu.telemetry),
    ]);
    let mut line = Line::from(format!("{}  ", gpu.id).bold());
    if !warnings.is_empty() {
        line.push_span(format!("! {warnings}  ").yellow());
    }
    line.push_span(facts);
    line
}

fn draw_slices(frame: &mut Frame<'_>, area: Rect, gpu: &Gpu, board: &Board) {
    let slices = Slices::of(board, &gpu.layout()).memory;
    let slice_width = area.width / slices.len().max(1) as u16;
    let mut x = area.x;
    for group in slices.chunk_by(is_same_instance) {
        let tile = match &group[0] {
            Slice::Free => Tile::unused("free"),
            Slice::Stranded => Tile::unused("stranded"),
            Slice::Taken(place) => gpu
                .instance(place)
                .map(|instance| Tile::of_instance(board, instance))
                .unwrap_or_default(),
        };
        let width = slice_width * group.len() as u16;
        tile.draw(frame, Rect { x, width, ..area });
        x += width;
    }
}

impl Tile {
    fn unused(text: &str) -> Self {
        Self {
            text: text.into(),
            style: Style::new().dim(),
            ..Self::default()
        }
    }

    fn of_instance(board: &Board, instance: &LiveInstance) -> Self {
        let readings = [
            instance.memory.map(|memory| text::memory(memory.used_mib)),
            instance
                .utilisation_percent
                .map(|percent| format!("{percent} % SM")),
        ];
        Self {
            title: text::join_with_dots([
                Some(instance.place.profile.clone()),
                text::split_of(Some(board), &instance.geometry()),
            ]),
            text: describe_holds(&instance.all_holds().collect::<Vec<_>>()),
            readings: readings.into_iter().flatten().collect(),
            style: style_of(instance.state()),
        }
    }

    fn of_whole_gpu(gpu: &Gpu) -> Self {
        Self {
            title: "whole GPU".into(),
            text: describe_holds(&gpu.holds.iter().collect::<Vec<_>>()),
            readings: gpu
                .telemetry
                .memory
                .map(text::memory_use)
                .into_iter()
                .collect(),
            style: style_of(State::of(&gpu.holds)),
        }
    }

    fn draw(mut self, frame: &mut Frame<'_>, area: Rect) {
        let width = usize::from(area.width.saturating_sub(2));
        // A number that is cut short would mislead, so a reading that doesn't fit is left out.
        while self.readings.join(" · ").chars().count() > width {
            self.readings.pop();
        }
        let block = Block::bordered()
            .title(grid::shorten(&self.title, width))
            .title_bottom(self.readings.join(" · "));
        let text = Paragraph::new(grid::cut(&self.text, width));
        frame.render_widget(text.block(block).style(self.style), area);
    }
}

/// Who holds it, and with what.
fn describe_holds(holds: &[&Hold]) -> String {
    let state = State::of(holds.iter().copied());
    let description = match Occupants::of(holds) {
        Some(Occupants { who, what, warning }) => {
            text::join_with_dots([Some(who), warning, Some(what)])
        }
        None => state.label().to_owned(),
    };
    format!("{} {description}", state.symbol())
}

fn style_of(state: State) -> Style {
    match state {
        State::Busy => Style::new().cyan(),
        State::Reserved => Style::new().magenta(),
        State::Unknown => Style::new().yellow(),
        State::Idle => Style::new(),
    }
}
