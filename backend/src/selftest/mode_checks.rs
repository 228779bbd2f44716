//! The checks of MIG mode, and of the profile table in each mode.

use migdeck_shared::{Board, Mig, Mode, Problem, Profile, Step};

use super::{Question, Run, Stop, board, expect};

pub const NAME: &str = "Change MIG mode";
const TABLE_NAME: &str = "Find the profiles with MIG on that were planned with while it was off";

impl Run<'_, '_, '_> {
    /// Ends with MIG on. A GPU that had it off gets it off again when it is put back.
    pub(super) fn check_mode(&mut self) -> Result<(), Problem> {
        self.progress.begin(NAME, 0, 1)?;
        let planned_with = self.cycle_mode();
        // Without the mode, nothing else can be tried.
        self.record(
            NAME,
            planned_with
                .as_ref()
                .map(drop)
                .map_err(|problem| problem.clone().into()),
        )?;
        if let Some(planned_with) = planned_with? {
            let planned = outline(&planned_with);
            let found = self
                .trial
                .gpu()
                .board
                .as_ref()
                .map(outline)
                .unwrap_or_default();
            let differs = || {
                format!(
                    "migdeck planned with {}, and the driver has {}.",
                    planned.join(", "),
                    found.join(", ")
                )
            };
            let result: Result<(), Stop> = expect(planned == found, differs);
            self.record(TABLE_NAME, result)?;
        }
        Ok(())
    }

    /// Gives the board that migdeck plans with while MIG is off.
    fn cycle_mode(&mut self) -> Result<Option<Board>, Problem> {
        let depth = self.trial.depth();
        let was_on = self.trial.gpu().mode() == Some(Mode::On);
        if was_on {
            self.switch_mode(Mode::On, Mode::Off)?;
        }
        self.profiles_while_off = Some(self.trial.listed_profiles()?);
        let planned_with = self.trial.gpu().board.clone();
        if was_on {
            self.trial.undo_to(depth)?;
        } else {
            self.switch_mode(Mode::Off, Mode::On)?;
        }
        Ok(planned_with)
    }

    /// The first try has a second client attached. On Ampere that leaves the mode pending, which shows whether a pending
    /// mode can be cancelled. The real change that follows settles the mode whatever the answer is.
    fn switch_mode(&mut self, from: Mode, to: Mode) -> Result<(), Problem> {
        let second_client = self.trial.open_second_session()?;
        let first_try = self.trial.perform(Step::SetMode { mode: to });
        drop(second_client);
        if first_try.is_ok() {
            self.report
                .observations
                .insert(Question::SecondClientBlocksModeChange, false);
        }
        if self.trial.gpu().mig
            != Some(Mig {
                current: from,
                pending: to,
            })
        {
            return first_try;
        }
        let was_cancelled = self.trial.set_mode_again(from).is_ok();
        self.report
            .observations
            .insert(Question::SettingOldModeCancelsPendingMode, was_cancelled);
        self.trial.set_mode_again(to)?;
        self.report
            .observations
            .insert(Question::SecondClientBlocksModeChange, true);
        Ok(())
    }

    pub(super) fn compare_tables(&mut self, with_mig_on: &Board) {
        let Some(listed) = self.profiles_while_off.take() else {
            return;
        };
        let with_mig_off = Board::from_profiles(listed);
        self.report
            .observations
            .insert(Question::ListsProfilesWithMigOff, with_mig_off.is_some());
        let Some(with_mig_off) = with_mig_off else {
            return;
        };
        let is_same = with_mig_off == *with_mig_on;
        self.report
            .observations
            .insert(Question::SameProfilesWithMigOff, is_same);
        if !is_same && let Some(recorded) = &mut self.report.board {
            recorded.profiles_while_off =
                Some(with_mig_off.profiles.iter().map(board::profile).collect());
        }
    }
}

/// What a plan depends on. Memory sizes vary a little between drivers, and ids are looked up by name.
fn outline(board: &Board) -> Vec<String> {
    let describe = |profile: &Profile| {
        format!(
            "{} (at most {}, size {}, at {:?})",
            profile.name, profile.max_instances, profile.size, profile.starts
        )
    };
    board.profiles.iter().map(describe).collect()
}
