//! Whether a size keeps growing. `docs/growth.md` gives the same rules in words.

use super::series::{Series, between};
use leakshim_schema::{Clocks, Histories};

pub const LEAST_STEPS: u64 = 6;
/// A life is judged by the least that was live in each of this many equal parts.
const PARTS: usize = 16;
/// Nearly every program fills a few tables of this size as it starts.
const LITTLE: f64 = 65_536.0;

/// What became of memory that grew.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Kept,
    /// Nothing holds it.
    Lost,
    /// It was freed before `main` returned.
    Freed,
    /// It is a table, on which the program then computed for a long time.
    Used,
}

/// One site, or several taken as one.
pub struct Climb {
    pub series: Series,
    pub steps: u64,
    pub first_step: Clocks,
    pub last_step: Clocks,
    /// For one site, the time and the height of its last two steps.
    pub last_steps: Option<[[u64; 2]; 2]>,
    /// What is left of it in the end.
    pub level: f64,
    pub is_on_host: bool,
    /// Its blocks come from different lines.
    pub is_mixed: bool,
}

impl Climb {
    /// `None` if it is not growing. The fate is never [`Fate::Lost`].
    pub fn judge(&self, run: &Histories) -> Option<Fate> {
        let (life, rest) = (self.life(), run.until.since(self.last_step));
        (self.steps >= LEAST_STEPS && life.allocs > 0).then_some(())?;
        let floors: [f64; PARTS] = std::array::from_fn(|part| {
            let (start, end) = (self.time_at(part, PARTS), self.time_at(part + 1, PARTS));
            self.series.least(start, end)
        });
        let kept = kept_since(floors);
        let falls = floors.iter().zip(&kept).map(|(floor, kept)| floor - kept);
        let swing = falls.fold(0.0, f64::max);

        let is_little = self.is_on_host && kept[PARTS - 1] - kept[PARTS / 4] < LITTLE;
        let climbs = climbs_throughout(&kept, swing, is_little || self.is_mixed)
            || climbs_of_late(&kept, swing);
        let usual_pause = life.allocs / PARTS as u64 * longest_pause(&kept);
        let pauses = [
            climbs.then(|| (life.allocs / 5).saturating_add(usual_pause)),
            self.doubling_pause(&kept, swing),
        ];
        let allowed_pause = pauses.into_iter().flatten().max()?.saturating_add(2);
        let is_freed = self.level < (kept[PARTS / 4] + kept[PARTS - 1]) / 2.0;
        let lasts = life.allocs.saturating_add(rest.allocs) >= run.until.since(run.from).allocs / 8;
        let goes_on = rest.allocs <= allowed_pause
            && !self.was_filled_for_later_work(rest, climbs, is_little);
        (goes_on && (lasts || !is_freed && self.is_main_loop())).then_some(())?;
        match (is_freed, self.was_computed_on(rest)) {
            (false, false) => Some(Fate::Kept),
            (true, false) => Some(Fate::Freed),
            (false, true) => Some(Fate::Used),
            (true, true) => None,
        }
    }

    fn life(&self) -> Clocks {
        self.last_step.since(self.first_step)
    }

    pub fn time_at(&self, part: usize, parts: usize) -> u64 {
        between(self.first_step.allocs, self.last_step.allocs, part, parts)
    }

    /// For a buffer that is enlarged by a factor, and so at ever longer intervals, how long its next
    /// step may take.
    fn doubling_pause(&self, kept: &[f64; PARTS], swing: f64) -> Option<u64> {
        let [[earlier_time, earlier_height], [time, height]] = self.last_steps?;
        let (pause, before) = (time.saturating_sub(earlier_time), kept[PARTS - 1]);
        let doubles = height.saturating_sub(earlier_height) >= height / 6
            && pause >= self.life().allocs / 6
            && before >= height as f64 / 8.0
            && kept[PARTS / 4] > 0.0
            && kept[PARTS / 4] <= before * 0.75
            && swing <= before / 8.0;
        doubles.then(|| pause.saturating_mul(2).saturating_add(pause / 4))
    }

    /// The program freed other things between the steps, as one does that serves requests.
    fn is_amid_work(&self) -> bool {
        self.life().releases >= self.steps / 2
    }

    /// Start-up may dwarf a main loop, which is then known by the frees between its steps.
    fn is_main_loop(&self) -> bool {
        self.is_amid_work() && self.steps >= 16 || self.life().releases / 2 >= self.steps
    }

    /// Filling a table may dwarf the work for which it was filled.
    fn was_filled_for_later_work(&self, rest: Clocks, climbs: bool, is_little: bool) -> bool {
        // A buffer frees its predecessor at each step, which is no sign of work.
        let is_fill = match climbs {
            true => !self.is_amid_work(),
            false => self.life().releases < self.life().allocs / 4,
        };
        // The rest of the round in which the last step came is not later work.
        let round = if climbs {
            self.life().allocs / self.steps
        } else {
            0
        };
        let later = rest.allocs.saturating_sub(round.saturating_mul(2));
        is_fill && (later.min(rest.releases) >= 16 || climbs && is_little && later > 2)
    }

    /// The only rule that looks at a real clock. That moves in ticks of up to 10 ms, and freeing
    /// takes time too.
    fn was_computed_on(&self, rest: Clocks) -> bool {
        let margin = self
            .life()
            .user_micros
            .saturating_mul(2)
            .saturating_add(12_000);
        rest.user_micros > margin.saturating_add(rest.releases / 2)
    }
}

/// For each part, what has been live ever since.
fn kept_since(mut floors: [f64; PARTS]) -> [f64; PARTS] {
    for index in (1..PARTS).rev() {
        floors[index - 1] = floors[index - 1].min(floors[index]);
    }
    floors
}

/// The first quarter of a life is left to warm-up. Each of the others must gain, by more than chance
/// would explain, and the gains must not be dying away.
fn climbs_throughout(kept: &[f64; PARTS], swing: f64, must_be_even: bool) -> bool {
    let levels = [1, 2, 3, 4].map(|quarter| kept[PARTS * quarter / 4 - 1]);
    let gains = [0, 1, 2].map(|index| levels[index + 1] - levels[index]);
    let (least, most) = extremes(&gains);
    let gain = levels[3] - levels[0];
    // A gain that is small beside what was there must be all the more regular.
    let is_convincing = match gain >= levels[0] / 2.0 {
        true => gain > swing * 3.0 && gains[2] * 3.0 >= gains[0],
        false => gain > swing * 8.0 && least * 2.0 >= most,
    };
    least > 0.0 && is_convincing && (!must_be_even || least * 3.0 >= most)
}

/// Growth may set in late, or after a long warm-up. It must then be even, and not be dying away.
fn climbs_of_late(kept: &[f64; PARTS], swing: f64) -> bool {
    let recent = kept[PARTS * 5 / 8..].windows(2);
    let gains = Vec::from_iter(recent.map(|pair| pair[1] - pair[0]));
    let (least, most) = extremes(&gains);
    let is_dying = gains.is_sorted_by(|earlier, later| earlier * 0.95 > *later);
    least > swing && least * 2.0 >= most && !is_dying
}

fn extremes(values: &[f64]) -> (f64, f64) {
    let widen = |(least, most): (f64, f64), &value: &f64| (least.min(value), most.max(value));
    values.iter().fold((f64::MAX, 0.0), widen)
}

/// In parts, after the first level.
fn longest_pause(kept: &[f64; PARTS]) -> u64 {
    let levels = kept.chunk_by(|one, other| one == other).skip(1);
    levels
        .map(|parts| parts.len() as u64 - 1)
        .max()
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: u64 = 1600;

    /// Judges a site whose weight at each allocation `weight` gives, in a program that frees something
    /// at each too, and in the end computes for `rest` microseconds.
    fn fate_with_rest(weight: impl Fn(u64) -> u64, rest: u64) -> Option<Fate> {
        let mut steps = vec![[0, 0]];
        for time in 0..END {
            let is_step = weight(time) > steps[steps.len() - 1][1];
            steps.extend(is_step.then(|| [time, weight(time)]));
        }
        let at = |time, rest| Clocks {
            allocs: time,
            releases: time,
            micros: 0,
            user_micros: time + rest,
        };
        let climb = Climb {
            series: Series::of_levels((0..END).map(&weight)),
            steps: steps.len() as u64 - 1,
            first_step: at(steps[1][0], 0),
            last_step: at(steps[steps.len() - 1][0], 0),
            last_steps: steps.last_chunk().copied(),
            level: weight(END - 1) as f64,
            is_on_host: true,
            is_mixed: false,
        };
        climb.judge(&Histories {
            until: at(END, rest),
            ..Histories::default()
        })
    }

    fn fate(weight: impl Fn(u64) -> u64) -> Option<Fate> {
        fate_with_rest(weight, 0)
    }

    #[test]
    fn a_steady_a_noisy_a_late_and_a_doubling_climb_are_growth() {
        let kept = Some(Fate::Kept);
        assert_eq!(fate(|time| 40 * time), kept);
        assert_eq!(fate(|time| 40 * time + time * 7919 % 500), kept);
        assert_eq!(fate(|time| 5000 + 40 * time.saturating_sub(800)), kept);
        assert_eq!(fate(|time| 8 * (time + 1).next_power_of_two()), kept);
    }

    #[test]
    fn a_bounded_cache_a_batch_and_one_step_are_not() {
        assert_eq!(fate(|time| 40 * time.min(500)), None);
        assert_eq!(fate(|time| 40 * (time % 300)), None);
        assert_eq!(fate(|time| if time < 1200 { 100 } else { 90_000 }), None);
        assert_eq!(fate(|time| 100_000 - 100_000 * 50 / (time + 50)), None);
    }

    #[test]
    fn what_is_freed_last_or_long_used_has_another_fate() {
        assert_eq!(
            fate(|time| 40 * time * u64::from(time < END - 1)),
            Some(Fate::Freed)
        );
        assert_eq!(
            fate_with_rest(|time| 40 * time, 1_000_000),
            Some(Fate::Used)
        );
        assert_eq!(fate_with_rest(|time| 40 * time, 10_000), Some(Fate::Kept));
    }
}
