//! What `migdeck top` shows, and how the keys change it.

use std::cmp::Reverse;

use migdeck_shared::occupants::process_list_gaps;
use migdeck_shared::text::{self, escape_unsafe};
use migdeck_shared::{Node, Problem};
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};

use super::gpu_panel;
use crate::cli::processes::{self, ProcessRow};

const KEYS: &str = "q quit · ↑ ↓ PgUp PgDn scroll · Tab switch list · s sort";
/// A wide terminal has several columns of GPUs, each at least this wide.
const MIN_PANEL_WIDTH: u16 = 78;
const PANEL_SPACING: u16 = 2;
/// The process table keeps at least this many lines, with its title and its header.
const MIN_TABLE_HEIGHT: u16 = 6;
const MAX_USER_WIDTH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Gpus,
    Processes,
}

#[derive(Clone, Copy)]
enum SortOrder {
    Gpu,
    User,
    Memory,
    Age,
}

impl SortOrder {
    fn next(self) -> Self {
        match self {
            Self::Gpu => Self::User,
            Self::User => Self::Memory,
            Self::Memory => Self::Age,
            Self::Age => Self::Gpu,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::User => "user",
            Self::Memory => "memory",
            Self::Age => "age",
        }
    }

    fn sort(self, rows: &mut [ProcessRow]) {
        match self {
            Self::Gpu => rows.sort_by_key(|row| row.gpu),
            Self::User => rows.sort_by_cached_key(|row| row.process.user_name()),
            Self::Memory => rows.sort_by_key(|row| Reverse(row.process.memory_mib)),
            Self::Age => rows.sort_by_key(|row| Reverse(row.age_ms)),
        }
    }
}

/// The visible part of a list, in rows.
#[derive(Default)]
struct Scroll {
    first: usize,
    visible: usize,
}

impl Scroll {
    fn press(&mut self, key: KeyCode) {
        self.first = match key {
            KeyCode::Up | KeyCode::Char('k') => self.first.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.first.saturating_add(1),
            KeyCode::PageUp => self.first.saturating_sub(self.visible),
            KeyCode::PageDown => self.first.saturating_add(self.visible),
            KeyCode::Home => 0,
            KeyCode::End => usize::MAX,
            _ => self.first,
        };
    }

    /// Keeps the visible part inside a list of `total` rows.
    fn fit(&mut self, visible: usize, total: usize) {
        self.visible = visible;
        self.first = self.first.min(total.saturating_sub(visible));
    }
}

pub struct Screen {
    node: Node,
    now_ms: u64,
    /// Why the last read failed. `node` is then an earlier reading.
    failure: Option<Problem>,
    focus: List,
    order: SortOrder,
    gpu_scroll: Scroll,
    process_scroll: Scroll,
}

impl Screen {
    pub fn new(node: Node, now_ms: u64) -> Self {
        Self {
            node,
            now_ms,
            failure: None,
            focus: List::Gpus,
            order: SortOrder::Gpu,
            gpu_scroll: Scroll::default(),
            process_scroll: Scroll::default(),
        }
    }

    /// Takes the node and the time of a new reading, or the reason why there is none.
    pub fn update(&mut self, reading: Result<(Node, u64), Problem>) {
        match reading {
            Ok((node, now_ms)) => {
                self.node = node;
                self.now_ms = now_ms;
                self.failure = None;
            }
            Err(problem) => self.failure = Some(problem),
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        match (key, self.focus) {
            (KeyCode::Tab | KeyCode::BackTab, List::Gpus) => self.focus = List::Processes,
            (KeyCode::Tab | KeyCode::BackTab, List::Processes) => self.focus = List::Gpus,
            (KeyCode::Char('s'), _) => self.order = self.order.next(),
            (_, List::Gpus) => self.gpu_scroll.press(key),
            (_, List::Processes) => self.process_scroll.press(key),
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let [heading, body, keys] = rows_of(frame.area(), [Some(1), None, Some(1)]);
        frame.render_widget(self.heading(), heading);
        frame.render_widget(KEYS.dim(), keys);

        let columns = (body.width / MIN_PANEL_WIDTH).max(1);
        let rows_needed = self.node.gpus.len().div_ceil(columns.into());
        let room = body.height.saturating_sub(1 + MIN_TABLE_HEIGHT) / gpu_panel::HEIGHT;
        let visible_rows = rows_needed.min(room.max(1).into());
        self.gpu_scroll.fit(visible_rows, rows_needed);
        let gpus_height = 1 + visible_rows as u16 * gpu_panel::HEIGHT;
        let [gpus, processes] = rows_of(body, [Some(gpus_height), None]);
        self.draw_gpus(frame, gpus, columns.into());
        self.draw_processes(frame, processes);
    }

    fn heading(&self) -> Line<'static> {
        if let Some(problem) = &self.failure {
            let message = escape_unsafe(&problem.message);
            return Line::from(format!("! Not live. {message}")).red().bold();
        }
        let node = &self.node;
        let problem = node.problems.first();
        Line::from(text::join_with_dots([
            Some(escape_unsafe(&node.name)),
            node.driver_version
                .as_ref()
                .map(|version| format!("driver {version}")),
            node.simulated.then(|| "Simulated".into()),
            node.read_only.then(|| "read-only".into()),
            problem.map(|problem| format!("! {}", escape_unsafe(&problem.message))),
        ]))
        .bold()
    }

    fn draw_gpus(&self, frame: &mut Frame<'_>, area: Rect, columns: usize) {
        let Scroll { first, visible } = self.gpu_scroll;
        let [title, panels] = rows_of(area, [Some(1), None]);
        let count = count_label(first * columns, visible * columns, self.node.gpus.len());
        frame.render_widget(self.title(List::Gpus, format!("GPUs: {count}")), title);

        let row_areas = Layout::vertical(vec![gpu_panel::HEIGHT; visible]).split(panels);
        let row_layout =
            Layout::horizontal(vec![Constraint::Fill(1); columns]).spacing(PANEL_SPACING);
        let rows = self.node.gpus.chunks(columns).skip(first);
        for (gpus, &row_area) in rows.zip(row_areas.iter()) {
            for (gpu, &panel) in gpus.iter().zip(row_layout.split(row_area).iter()) {
                gpu_panel::draw(frame, panel, gpu);
            }
        }
    }

    fn draw_processes(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let mut rows = processes::rows(&self.node.gpus, self.now_ms);
        self.order.sort(&mut rows);
        let [title_area, table_area] = rows_of(area, [Some(1), None]);
        let room = table_area.height.saturating_sub(1);
        self.process_scroll.fit(room.into(), rows.len());
        let Scroll { first, visible } = self.process_scroll;

        let is_incomplete = !process_list_gaps(&self.node.gpus).is_empty();
        let title = text::join_with_dots([
            Some(format!(
                "Processes: {}",
                count_label(first, visible, rows.len())
            )),
            Some(format!("sorted by {}", self.order.label())),
            is_incomplete.then(|| "may be incomplete: see `migdeck ps`".into()),
        ]);
        frame.render_widget(self.title(List::Processes, title), title_area);

        let cells: Vec<[String; 7]> = rows.iter().map(ProcessRow::cells).collect();
        let widths = column_widths(&cells);
        let table = Table::new(cells.into_iter().skip(first).map(Row::new), widths)
            .header(Row::new(processes::HEADER).bold())
            .column_spacing(2);
        frame.render_widget(table, table_area);
    }

    /// The title of the list that the keys scroll has a mark.
    fn title(&self, list: List, text: String) -> Line<'static> {
        let (mark, style) = if list == self.focus {
            ('>', Style::new().reversed().bold())
        } else {
            (' ', Style::new().reversed().dim())
        };
        Line::styled(format!("{mark} {text}"), style)
    }
}

/// Divides an area into rows of these heights. `None` takes what is left.
fn rows_of<const N: usize>(area: Rect, heights: [Option<u16>; N]) -> [Rect; N] {
    let constraints = heights.map(|height| height.map_or(Constraint::Fill(1), Constraint::Length));
    Layout::vertical(constraints).areas(area)
}

/// "8", or "1–4 of 8" if only some are visible.
fn count_label(first: usize, visible: usize, total: usize) -> String {
    if visible >= total || visible == 0 {
        return total.to_string();
    }
    format!("{}–{} of {total}", first + 1, total.min(first + visible))
}

/// Each column is as wide as its text. The last takes what is left.
fn column_widths(rows: &[[String; 7]]) -> Vec<Constraint> {
    let mut widths = processes::HEADER.map(str::len);
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = Line::raw(cell).width().max(*width);
        }
    }
    widths[0] = widths[0].min(MAX_USER_WIDTH);
    let fixed = widths[..6]
        .iter()
        .map(|&width| Constraint::Length(width as u16));
    fixed.chain([Constraint::Fill(1)]).collect()
}
