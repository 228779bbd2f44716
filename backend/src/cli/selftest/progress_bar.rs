//! The self-test's progress on standard error.

use indicatif::{ProgressBar, ProgressStyle};
use migdeck_shared::{Problem, text};

use crate::cli::interrupt;
use crate::output::{DIM, WARNING, remark};
use crate::selftest::{Check, Progress, Verdict};

const TEMPLATE: &str = "{bar:24} {pos}/{len} {elapsed:>3}  {wide_msg}";

/// The bar appears only on a terminal. Checks that did not pass are always printed.
pub struct SelftestProgress {
    bar: ProgressBar,
}

impl SelftestProgress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(1)
            .with_style(style)
            .with_message("Emptying the GPU");
        Self { bar }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

impl Progress for SelftestProgress {
    fn begin(&self, name: &str, done: usize, total: usize) -> Result<(), Problem> {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        self.bar.set_message(text::escape_unsafe(name));
        interrupt::check()
    }

    fn end(&self, Check { name, verdict }: &Check) {
        let line = match verdict {
            Verdict::Passed => return,
            Verdict::Surprise(what) => {
                format!(
                    "{WARNING}✕ surprise{WARNING:#} {}",
                    text::escape_unsafe(&format!("{name}: {what}"))
                )
            }
            Verdict::Skipped(why) => format!(
                "{DIM}– skipped  {}{DIM:#}",
                text::escape_unsafe(&format!("{name}: {why}"))
            ),
        };
        self.bar.suspend(|| remark(line));
    }

    fn restore(&self) {
        self.bar.set_message("Putting the GPU back");
    }
}
