//! `migdeck top`, drawn on ratatui's test backend.

use std::io::Read;

use migdeck::cli::top::Screen;
use migdeck::service::Service;
use migdeck_shared::{Node, Problem};
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use crate::listing::lines;
use crate::rig::{Rig, eventually};

fn read(rig: &Rig) -> (Node, u64) {
    let mut snapshot = rig.service().state().unwrap();
    (snapshot.nodes.remove(0), snapshot.now_ms)
}

fn screen_of(rig: &Rig) -> Screen {
    let (node, now_ms) = read(rig);
    Screen::new(node, now_ms)
}

fn draw(screen: &mut Screen, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    let mut text = String::new();
    for row in terminal
        .backend()
        .buffer()
        .content
        .chunks(width.max(1).into())
    {
        text.extend(row.iter().map(|cell| cell.symbol()));
        text.push('\n');
    }
    lines(&text).join("\n")
}

#[track_caller]
fn assert_shows(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn a_tile_leads_with_its_user_and_the_table_lists_the_processes() {
    let rig = Rig::new(&["a100-40gb: 4g.20gb@0[2!,2] 1g.5gb+me@6", "a30: off!"]);
    rig.run_job(0, 6, "evil\x1b[2Jname");
    let text = draw(&mut screen_of(&rig), 80, 24);
    assert_shows(
        &text,
        &[
            "Simulated",
            "┌4g.20gb · 2c + 2c─",
            "│▶ research · python3 train.py ││free ││free │",
            "┌1g+me─",
            "│stranded│",
            "┌whole GPU─",
            "Processes: 3",
            "research 81407 0 2c.4g.20gb@0 2.4 GiB",
            "evil\\u{1b}",
        ],
    );
}

#[test]
fn the_keys_scroll_each_list_and_sort_the_processes() {
    let rig = Rig::new(&["a30: 4g.24gb@0!"; 8]);
    rig.edit(|machine| machine.gpus[5].jobs[0].memory_mib = 20 * 1024);
    let mut screen = screen_of(&rig);
    assert_shows(&draw(&mut screen, 160, 40), &["GPUs: 8", "Processes: 8"]);
    assert_shows(
        &draw(&mut screen, 80, 24),
        &["> GPUs: 1–3 of 8", "Processes: 1–7 of 8"],
    );
    screen.press(KeyCode::End);
    assert_shows(&draw(&mut screen, 80, 24), &["GPUs: 6–8 of 8", "GPU 7 A30"]);

    screen.press(KeyCode::Char('s'));
    screen.press(KeyCode::Char('s'));
    let text = draw(&mut screen, 80, 24);
    let first_row = text.split("PROGRAM\n").nth(1).unwrap().lines().next();
    assert_shows(first_row.unwrap(), &[" 5 4g.24gb@0 20.0 GiB"]);
    screen.press(KeyCode::Tab);
    screen.press(KeyCode::PageDown);
    assert_shows(
        &draw(&mut screen, 80, 24),
        &["> Processes: 2–8 of 8 · sorted by memory"],
    );
}

#[test]
fn a_failed_read_is_shown_above_the_last_reading_until_one_succeeds() {
    let rig = Rig::new(&["a30: 4g.24gb@0"]);
    let mut screen = screen_of(&rig);
    screen.update(Err(Problem::bad_request("No answer.", "Wait.")));
    assert_shows(
        &draw(&mut screen, 80, 24),
        &["Not live. No answer.", "○ idle"],
    );
    rig.run_job(0, 0, "train");
    screen.update(Ok(read(&rig)));
    let text = draw(&mut screen, 80, 24);
    assert!(!text.contains("Not live"), "{text}");
    assert_shows(&text, &["· train"]);
}

#[test]
fn a_terminal_of_any_size_can_be_drawn_on() {
    let mut screen = screen_of(&Rig::new(&["h100: 1g.10gb@0!", "rtx-pro-6000", "t4"]));
    for width in [0, 1, 7, 20, 500] {
        for height in [0, 1, 2, 5, 9, 200] {
            let text = draw(&mut screen, width, height);
            assert!(width < 20 || height < 9 || text.contains("GPU 0"), "{text}");
        }
    }
}

#[test]
fn without_a_terminal_it_refuses_and_names_the_alternatives() {
    let rig = Rig::new(&["a30"]);
    let ran = rig.migdeck(&["top"]);
    assert_eq!(ran.out, "");
    ran.failed_with(&["needs an interactive terminal", "ssh -t", "migdeck ps"]);
    rig.migdeck(&["top", "--json"])
        .failed_with(&["migdeck ps --json"]);
}

#[test]
fn it_ends_when_its_terminal_hangs_up() {
    let rig = Rig::new(&["a30"]);
    let mut other_end = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    grantpt(&other_end).unwrap();
    unlockpt(&other_end).unwrap();
    // With a session of its own, it can't reach the terminal that runs the tests.
    let script = r#"exec <"$1" >"$1" 2>&1; stty rows 24 cols 80; exec "$0" top"#;
    let terminal = ptsname_r(&other_end).unwrap();
    let arguments = ["sh", "-c", script, env!("CARGO_BIN_EXE_migdeck"), &terminal];
    let mut child = rig.command_of("setsid".into(), &arguments).spawn().unwrap();
    let mut shown = Vec::new();
    while !String::from_utf8_lossy(&shown).contains("quit") {
        let mut byte = [0];
        other_end.read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }
    drop(other_end);
    eventually("the exit", || child.try_wait().unwrap());
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
