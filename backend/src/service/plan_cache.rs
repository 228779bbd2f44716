//! The plans that have been made and may be applied. They are kept in memory only.

use std::collections::VecDeque;

use migdeck_shared::api::{Plan, PlanId};
use migdeck_shared::{Code, Problem};

/// Beyond this many, the oldest is forgotten.
const MAX_PLANS: usize = 256;

#[derive(Clone)]
pub struct CachedPlan {
    pub plan: Plan,
    /// The reason that came with the request for it.
    pub reason: Option<String>,
}

#[derive(Default)]
pub struct PlanCache(VecDeque<CachedPlan>);

impl PlanCache {
    pub fn insert(&mut self, plan: Plan, reason: Option<String>) {
        if self.0.len() >= MAX_PLANS {
            self.0.pop_front();
        }
        self.0.push_back(CachedPlan { plan, reason });
    }

    /// The plan, even if it has expired.
    pub fn find(&self, id: &PlanId) -> Option<&CachedPlan> {
        self.0.iter().find(|cached| cached.plan.id == *id)
    }

    /// The plan, if it may still be applied.
    pub fn get(&self, id: &PlanId, now_ms: u64) -> Result<&CachedPlan, Problem> {
        match self.find(id) {
            Some(cached) if cached.plan.expires_at_ms > now_ms => Ok(cached),
            Some(_) => Err(Problem::new(
                Code::PlanExpired,
                "The plan has expired.",
                "Plan again: a plan lasts 10 minutes.",
            )),
            None => Err(Problem::new(
                Code::NotFound,
                "There is no such plan.",
                "Plan again. Plans are lost when the daemon restarts, and a dry run can't be applied.",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_expires_and_old_plans_make_way() {
        let mut plans = PlanCache::default();
        for n in 0..=MAX_PLANS {
            plans.insert(
                Plan {
                    id: PlanId(n.to_string()),
                    expires_at_ms: 1000,
                    gpus: vec![],
                },
                None,
            );
        }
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
