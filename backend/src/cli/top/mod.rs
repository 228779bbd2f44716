//! `migdeck top`: a live view of the GPUs and their processes in the terminal.

mod gpu_panel;
mod screen;

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use migdeck_shared::{Node, Problem};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::context::{Access, Context};
use super::interrupt;
use super::lookup::node_of;
use crate::service::Service;
pub use screen::Screen;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(context: &Context) -> Result<(), Problem> {
    require_terminal(context)?;
    let service = context.service(Access::Read)?;
    let (node, now_ms) = read(&*service)?;
    let must_stop = interrupt::flag_instead_of_exiting()?;
    let result = ratatui::try_init().and_then(|terminal| {
        // Dropping a terminal that has hung up would panic, because it prints an error to it.
        let mut terminal = ManuallyDrop::new(terminal);
        let shown = show(
            &mut terminal,
            Screen::new(node, now_ms),
            &*service,
            &must_stop,
        );
        shown.and(terminal.show_cursor())
    });
    let restored = ratatui::try_restore();
    result.and(restored).map_err(|cause| {
        Problem::bad_request(
            format!("The terminal can't be used: {cause}."),
            "Use `migdeck status` or `migdeck ps` instead.",
        )
        .caused_by(cause)
    })
}

fn require_terminal(context: &Context) -> Result<(), Problem> {
    if context.as_json {
        return Err(Problem::bad_request(
            "`migdeck top` has no JSON output.",
            "Use `migdeck status --json` or `migdeck ps --json`.",
        ));
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Problem::bad_request(
            "`migdeck top` needs an interactive terminal.",
            "Over SSH, run `ssh -t HOST migdeck top`. In a script, use `migdeck status` or \
             `migdeck ps`.",
        ));
    }
    Ok(())
}

/// The node, and the time of the reading.
fn read(service: &dyn Service) -> Result<(Node, u64), Problem> {
    let snapshot = service.state()?;
    let now_ms = snapshot.now_ms;
    Ok((node_of(snapshot)?, now_ms))
}

/// Returns when the user quits or a signal arrives.
fn show(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    service: &dyn Service,
    must_stop: &AtomicBool,
) -> io::Result<()> {
    let events = read_events()?;
    let mut last_read = Instant::now();
    while !must_stop.load(Ordering::SeqCst) {
        terminal.draw(|frame| screen.draw(frame))?;
        let timeout = REFRESH_INTERVAL.saturating_sub(last_read.elapsed());
        if let Ok(event) = events.recv_timeout(timeout) {
            match event? {
                Event::Key(key) if is_quit(key) => break,
                Event::Key(key) => screen.press(key.code),
                _ => {}
            }
        }
        if last_read.elapsed() >= REFRESH_INTERVAL {
            screen.update(read(service));
            last_read = Instant::now();
        }
    }
    Ok(())
}

/// Reads keys and resizes in a thread of their own, because crossterm's read never returns once the
/// terminal has hung up, as it does when an SSH connection is lost.
fn read_events() -> io::Result<Receiver<io::Result<Event>>> {
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::Builder::new()
        .name("terminal".into())
        .spawn(move || while sender.send(event::read()).is_ok() {})?;
    Ok(receiver)
}

/// In raw mode, Ctrl-C arrives as a key and not as a signal.
fn is_quit(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => true,
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        _ => false,
    }
}
