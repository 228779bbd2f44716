//! The checks of MIG mode, and of the profile table in each mode.

use migdeck_shared::{Board, Mig, Mode, Problem, Profile, Step};

use super::{CheckError, Checker, Question, board, ensure};

pub const MODE_CHECK_NAME: &str = "Change MIG mode";
const PROFILES_CHECK_NAME: &str =
    "Check that the profiles are the same with MIG on as with MIG off";

impl Checker<'_, '_, '_> {
    /// Leaves MIG on. If the GPU had it off, it is turned off again when the GPU is restored.
    pub(super) fn check_mode(&mut self) -> Result<(), Problem> {
        self.progress.begin(MODE_CHECK_NAME, 0, 1)?;
        let board_while_off = match self.cycle_mode() {
            Ok(board) => board,
            Err(problem) => {
                // Without MIG on, nothing else can be tried, so even a surprise ends the test.
                self.record(MODE_CHECK_NAME, Err(problem.clone().into()))?;
                return Err(problem);
            }
        };
        self.record(MODE_CHECK_NAME, Ok(()))?;
        if let Some(board) = board_while_off {
            let result = self.check_same_profiles(&board);
            self.record(PROFILES_CHECK_NAME, result)?;
        }
        Ok(())
    }

    /// Checks that a plan made while MIG was off would be valid now that it is on.
    fn check_same_profiles(&self, board_while_off: &Board) -> Result<(), CheckError> {
        let planned = profile_summaries(board_while_off);
        let board_while_on = self.tested.gpu().board.as_ref();
        let found = board_while_on.map(profile_summaries).unwrap_or_default();
        ensure(planned == found, || {
            format!(
                "migdeck planned with {}, and the driver has {}.",
                planned.join(", "),
                found.join(", ")
            )
        })
    }

    /// Turns MIG off if it is on, and then on. Returns the board that migdeck plans with while MIG
    /// is off.
    fn cycle_mode(&mut self) -> Result<Option<Board>, Problem> {
        let depth = self.tested.depth();
        let was_on = self.tested.gpu().mode() == Some(Mode::On);
        if was_on {
            self.switch_mode(Mode::On, Mode::Off)?;
        }
        self.profiles_while_off = Some(self.tested.listed_profiles()?);
        let board_while_off = self.tested.gpu().board.clone();
        if was_on {
            self.tested.undo_to(depth)?;
        } else {
            self.switch_mode(Mode::Off, Mode::On)?;
        }
        Ok(board_while_off)
    }

    /// The first try is made while a second session is open. On Ampere that leaves the mode
    /// pending, which gives a chance to see whether a pending mode can be cancelled. Either way,
    /// the mode is then set again without the second session.
    fn switch_mode(&mut self, from: Mode, to: Mode) -> Result<(), Problem> {
        let second_client = self.tested.open_second_session()?;
        let first_try = self.tested.perform(Step::SetMode { mode: to });
        drop(second_client);
        if first_try.is_ok() {
            self.report
                .observe(Question::SecondClientBlocksModeChange, false);
        }
        let left_pending = Mig {
            current: from,
            pending: to,
        };
        if self.tested.gpu().mig != Some(left_pending) {
            return first_try;
        }
        let was_cancelled = self.tested.set_mode_again(from).is_ok();
        self.report
            .observe(Question::SettingOldModeCancelsPendingMode, was_cancelled);
        self.tested.set_mode_again(to)?;
        self.report
            .observe(Question::SecondClientBlocksModeChange, true);
        Ok(())
    }

    /// Records whether the driver lists the same profiles with MIG off as with MIG on.
    pub(super) fn compare_profile_tables(&mut self, with_mig_on: &Board) {
        let Some(listed) = self.profiles_while_off.take() else {
            return;
        };
        let with_mig_off = Board::from_profiles(listed);
        self.report
            .observe(Question::ListsProfilesWithMigOff, with_mig_off.is_some());
        let Some(with_mig_off) = with_mig_off else {
            return;
        };
        let is_same = with_mig_off == *with_mig_on;
        self.report
            .observe(Question::SameProfilesWithMigOff, is_same);
        if !is_same && let Some(recorded) = &mut self.report.board {
            recorded.profiles_while_off =
                Some(with_mig_off.profiles.iter().map(board::profile).collect());
        }
    }
}

/// The facts about each profile that a plan depends on. Memory sizes are left out because they vary
/// a little between drivers, and ids because they are looked up by name.
fn profile_summaries(board: &Board) -> Vec<String> {
    let describe = |profile: &Profile| {
        format!(
            "{} (at most {}, size {}, at {:?})",
            profile.name, profile.max_instances, profile.size, profile.starts
        )
    };
    board.profiles.iter().map(describe).collect()
}
