//! Adding up the parts of a report: the rows of one node, or the reports of a fleet's nodes.

use std::collections::BTreeMap;

use migdeck_shared::Problem;
use migdeck_shared::api::{
    GpuHours, IntervalUsage, MissingNode, OversizedUse, UsageGrouping, UsageReport, UsageRow,
};

const MAX_OVERSIZED: usize = 20;

/// Adds the reports of a fleet's nodes to an empty report of the same period.
pub struct FleetReport {
    report: UsageReport,
    rows: BTreeMap<String, UsageRow>,
}

impl FleetReport {
    pub fn new(empty: UsageReport) -> Self {
        Self {
            report: empty,
            rows: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, node: &str, part: UsageReport) {
        let report = &mut self.report;
        let is_by_gpu = report.by == UsageGrouping::Gpu;
        let fleet_name = |name: String| {
            if is_by_gpu {
                format!("{node} {name}")
            } else {
                name
            }
        };
        for row in part.rows {
            let name = fleet_name(row.name);
            add_row(&mut self.rows, UsageRow { name, ..row });
        }
        add_hours(&mut report.total, &part.total);
        for interval in part.intervals {
            let starts_earlier = |own: &IntervalUsage| own.from_ms <= interval.from_ms;
            let position = report.intervals.partition_point(starts_earlier);
            if let Some(sum) = report.intervals[..position].last_mut() {
                sum.observed_gpu_hours += interval.observed_gpu_hours;
                for (name, held) in interval.held_gpu_hours {
                    *sum.held_gpu_hours.entry(fleet_name(name)).or_default() += held;
                }
            }
        }
        if let (Some(sum), Some(capacity)) = (&mut report.capacity, part.capacity) {
            sum.observed_gpu_hours += capacity.observed_gpu_hours;
            sum.unobserved_gpu_hours += capacity.unobserved_gpu_hours;
            sum.stranded_gpu_hours += capacity.stranded_gpu_hours;
            add_known(&mut sum.energy_kwh, capacity.energy_kwh);
        }
        let starts = [report.recorded_since_ms, part.recorded_since_ms];
        report.recorded_since_ms = starts.into_iter().flatten().min();
        report.oversized.extend(part.oversized);
        report.requests.unserved += part.requests.unserved;
        for (seconds, count) in part.requests.granted_by_wait_s {
            *report
                .requests
                .granted_by_wait_s
                .entry(seconds)
                .or_default() += count;
        }
    }

    pub fn add_missing(&mut self, node: String, problem: Problem) {
        self.report.missing_nodes.push(MissingNode {
            name: node,
            cause: problem.message,
        });
    }

    pub fn finish(mut self) -> UsageReport {
        self.report.rows = most_held_first(self.rows);
        self.report.oversized = largest_waste_first(self.report.oversized);
        self.report
    }
}

pub fn add_hours(sum: &mut GpuHours, hours: &GpuHours) {
    sum.allocated_gpu_hours += hours.allocated_gpu_hours;
    sum.occupied_gpu_hours += hours.occupied_gpu_hours;
    sum.measured_gpu_hours += hours.measured_gpu_hours;
    sum.unused_gpu_hours += hours.unused_gpu_hours;
    sum.inactive_gpu_hours += hours.inactive_gpu_hours;
    add_known(&mut sum.active_gpu_hours, hours.active_gpu_hours);
}

/// The sum stays unknown until a part of it is known.
fn add_known(sum: &mut Option<f64>, part: Option<f64>) {
    if let Some(part) = part {
        *sum.get_or_insert(0.0) += part;
    }
}

/// Adds a row to the one with the same name. A later row's group replaces an earlier one.
pub fn add_row(rows: &mut BTreeMap<String, UsageRow>, row: UsageRow) {
    let sum = rows.entry(row.name.clone()).or_default();
    sum.name = row.name;
    sum.group = row.group.or(sum.group.take());
    add_hours(&mut sum.hours, &row.hours);
    sum.peak_memory_percent = sum.peak_memory_percent.max(row.peak_memory_percent);
    add_known(&mut sum.energy_kwh, row.energy_kwh);
    add_known(&mut sum.mean_power_w, row.mean_power_w);
}

pub fn most_held_first(rows: BTreeMap<String, UsageRow>) -> Vec<UsageRow> {
    let mut rows: Vec<UsageRow> = rows.into_values().collect();
    rows.sort_by(|left, right| right.hours.held().total_cmp(&left.hours.held()));
    rows
}

/// Joins the cases that differ only in their instance, and keeps the largest.
pub fn largest_waste_first(cases: impl IntoIterator<Item = OversizedUse>) -> Vec<OversizedUse> {
    let mut joined: BTreeMap<[String; 3], OversizedUse> = BTreeMap::new();
    for case in cases {
        let key = [&case.user, &case.profile, &case.enough_profile].map(String::clone);
        joined
            .entry(key)
            .and_modify(|sum| {
                sum.peak_mib = sum.peak_mib.max(case.peak_mib);
                sum.occupied_gpu_hours += case.occupied_gpu_hours;
                sum.excess_gpu_hours += case.excess_gpu_hours;
            })
            .or_insert(case);
    }
    let mut cases: Vec<OversizedUse> = joined.into_values().collect();
    cases.sort_by(|left, right| right.excess_gpu_hours.total_cmp(&left.excess_gpu_hours));
    cases.truncate(MAX_OVERSIZED);
    cases
}
