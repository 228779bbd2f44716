//! The plans that wait to be applied, and the operations that they have become in this process.

use std::collections::VecDeque;

use migdeck_shared::api::{Operation, OperationId, Plan, PlanId};
use migdeck_shared::{Code, Problem};

pub const PLAN_LIFE_MS: u64 = 10 * 60 * 1000;
/// Past these, the oldest are forgotten. Ended operations are in the store too.
const MAX_PLANS: usize = 256;
const MAX_ENDED: usize = 32;

#[derive(Default)]
pub struct Plans {
    /// Each with the reason that it was asked for with.
    waiting: VecDeque<(Plan, Option<String>)>,
    /// Each with whether it has been admitted or refused yet.
    operations: VecDeque<(Operation, bool)>,
    /// Set when the daemon is stopping.
    pub closed: bool,
}

impl Plans {
    pub fn keep(&mut self, plan: Plan, reason: Option<String>) {
        if self.waiting.len() >= MAX_PLANS {
            self.waiting.pop_front();
        }
        self.waiting.push_back((plan, reason));
    }

    pub fn get(&self, id: &PlanId, now_ms: u64) -> Result<&(Plan, Option<String>), Problem> {
        let plan = self.waiting.iter().find(|(plan, _)| plan.id == *id);
        match plan {
            Some(kept) if kept.0.expires_at_ms > now_ms => Ok(kept),
            Some(_) => Err(Problem::new(
                Code::PlanExpired,
                "The plan has expired.",
                "Plan again: a plan lasts 10 minutes.",
            )),
            None => Err(Problem::new(
                Code::NotFound,
                "There is no such plan.",
                "Plan again: a plan does not outlive the daemon, and a dry run can't be applied.",
            )),
        }
    }

    pub fn put(&mut self, operation: &Operation, is_decided: bool) {
        self.operations
            .retain(|(known, _)| known.id != operation.id);
        self.operations.push_back((operation.clone(), is_decided));
        let ended = || {
            self.operations
                .iter()
                .enumerate()
                .filter(|(_, (known, _))| known.outcome.is_some())
        };
        if let Some((oldest, _)) = ended().next().filter(|_| ended().count() > MAX_ENDED) {
            self.operations.remove(oldest);
        }
    }

    pub fn of_plan(&self, id: &PlanId) -> Option<&(Operation, bool)> {
        self.operations
            .iter()
            .find(|(operation, _)| operation.plan == *id)
    }

    pub fn operation(&self, id: &OperationId) -> Option<&Operation> {
        self.operations
            .iter()
            .map(|(operation, _)| operation)
            .find(|operation| operation.id == *id)
    }

    pub fn any_running(&self) -> bool {
        self.operations
            .iter()
            .any(|(operation, _)| operation.outcome.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_expires_and_old_plans_make_way() {
        let mut plans = Plans::default();
        (0..=MAX_PLANS).for_each(|n| {
            plans.keep(
                Plan {
                    id: PlanId(n.to_string()),
                    expires_at_ms: 1000,
                    gpus: vec![],
                },
                None,
            )
        });
        let code = |id: &str, now| {
            plans
                .get(&PlanId(id.into()), now)
                .err()
                .map(|problem| problem.code)
        };
        assert_eq!(
            [code("1", 999), code("1", 1000), code("0", 999)],
            [None, Some(Code::PlanExpired), Some(Code::NotFound)]
        );
    }
}
