//! Seeded workloads.

pub const MINUTE: u64 = 60_000;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const WEEK: u64 = 7 * DAY;

/// What a user wants to run. The history knows only a part of this.
#[derive(Clone, Copy)]
pub struct Job {
    pub arrival_ms: u64,
    pub duration_ms: u64,
    pub peak_mib: u64,
    /// What its user thinks that it needs.
    pub wanted_mib: u64,
    /// How long its user waits before giving up.
    pub max_wait_ms: u64,
    /// Whether its user makes a request. Others start their job when they find an idle instance.
    pub is_request: bool,
}

/// Jobs of one kind. Each pair is a range from which the values are drawn evenly.
#[derive(Clone, Copy)]
pub struct Stream {
    pub per_day: f64,
    /// The days on which they arrive, where 0 is the first of each week.
    pub days: &'static [u64],
    pub hours_of_day: (f64, f64),
    pub peak_gib: (f64, f64),
    pub duration_hours: (f64, f64),
}

impl Stream {
    /// Jobs that arrive at any time.
    pub const fn steady(per_day: f64, peak_gib: (f64, f64), duration_hours: (f64, f64)) -> Self {
        Self {
            per_day,
            days: &[0, 1, 2, 3, 4, 5, 6],
            hours_of_day: (0.0, 24.0),
            peak_gib,
            duration_hours,
        }
    }

    pub const fn during(self, days: &'static [u64], hours_of_day: (f64, f64)) -> Self {
        Self {
            days,
            hours_of_day,
            ..self
        }
    }
}

/// The jobs of some weeks, ordered by arrival.
pub fn generate(streams: &[Stream], weeks: u64, seed: u64) -> Vec<Job> {
    let mut random = Random(seed);
    let hours = |hours: f64| (hours * HOUR as f64) as u64;
    let mut jobs = Vec::new();
    for day in 0..7 * weeks {
        for stream in streams {
            if !stream.days.contains(&(day % 7)) {
                continue;
            }
            let count = stream.per_day * random.between((0.5, 1.5));
            for _ in 0..count.round() as u64 {
                let peak_mib = 1024.0 * random.between(stream.peak_gib);
                jobs.push(Job {
                    arrival_ms: day * DAY + hours(random.between(stream.hours_of_day)),
                    duration_ms: hours(random.between(stream.duration_hours)),
                    peak_mib: peak_mib as u64,
                    wanted_mib: (peak_mib * random.between((1.05, 1.2))) as u64,
                    max_wait_ms: hours(random.between((0.0, 4.0))),
                    is_request: random.between((0.0, 1.0)) < 0.7,
                });
            }
        }
    }
    jobs.sort_by_key(|job| job.arrival_ms);
    jobs
}

/// A linear congruential generator. The published figures depend on its exact sequence.
pub struct Random(pub u64);

impl Random {
    pub fn between(&mut self, (low, high): (f64, f64)) -> f64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        let fraction = (self.0 >> 11) as f64 / (1u64 << 53) as f64;
        low + (high - low) * fraction
    }
}
