//! A size over time, where time is the count of allocations.

use leakshim_schema::Course;

/// Each point is a time and the level from then on. Before the first, the level is zero.
#[derive(Clone, Debug, Default)]
pub struct Series(Vec<(u64, f64)>);

impl Series {
    /// The given share of a site's weight, up to the time `end`.
    pub fn of(course: &Course, share: f64, end: u64) -> Self {
        let mut points = Vec::with_capacity(course.windows.len() * 2);
        let mut add = |time: u64, level: f64| points.push((time, (level * share).round()));
        for (index, &[start, floor, last]) in course.windows.iter().enumerate() {
            let next = course.windows.get(index + 1);
            let limit = next.map_or(end, |next| next[0]).max(start);
            let close = start.saturating_add(course.window_length).min(limit);
            add(start, floor as f64);
            // Without this, a steady climb would look as uneven as its windows are long.
            let target = next.map_or(last, |next| next[1].min(last));
            if target > floor && close - start >= 8 {
                for part in 1..4 {
                    let gain = (target - floor) as f64 * part as f64 / 4.0;
                    add(start + (close - start) / 4 * part, floor as f64 + gain);
                }
            }
            if close < limit || next.is_none() {
                add(close, last as f64);
            }
        }
        Self::sum([&Self(points)])
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut changes = Vec::new();
        for Self(points) in parts {
            let mut before = 0.0;
            for &(time, level) in points {
                changes.push((time, level - std::mem::replace(&mut before, level)));
            }
        }
        changes.sort_by_key(|&(time, _)| time);
        let mut level = 0.0;
        let points = changes.chunk_by(|one, other| one.0 == other.0).map(|same| {
            level += same.iter().map(|(_, change)| change).sum::<f64>();
            (same[0].0, level)
        });
        Self(points.collect())
    }

    pub fn at(&self, time: u64) -> f64 {
        let after = self.0.partition_point(|&(start, _)| start <= time);
        self.0[..after].last().map_or(0.0, |&(_, level)| level)
    }

    /// Every level from `start` until before `end`, and at least the one at `start`.
    fn levels(&self, start: u64, end: u64) -> impl Iterator<Item = f64> {
        let later = &self.0[self.0.partition_point(|&(time, _)| time <= start)..];
        let inside = later.iter().take_while(move |&&(time, _)| time < end);
        inside.map(|&(_, level)| level).chain([self.at(start)])
    }

    pub fn least(&self, start: u64, end: u64) -> f64 {
        self.levels(start, end).fold(f64::MAX, f64::min)
    }

    pub fn most(&self, start: u64, end: u64) -> f64 {
        self.levels(start, end).fold(0.0, f64::max)
    }

    #[cfg(test)]
    pub fn of_levels(levels: impl Iterator<Item = u64>) -> Self {
        Self((0..).zip(levels.map(|level| level as f64)).collect())
    }
}

/// The time that lies `part` of `parts` of the way from `start` to `end`.
pub fn between(start: u64, end: u64, part: usize, parts: usize) -> u64 {
    start + (u128::from(end.saturating_sub(start)) * part as u128 / parts as u128) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(windows: &[[u64; 3]]) -> Series {
        let course = Course {
            window_length: 1,
            windows: windows.to_vec(),
            ..Course::default()
        };
        Series::of(&course, 1.0, 100)
    }

    #[test]
    fn a_block_that_replaces_another_leaves_no_dip_in_their_sum() {
        let (old, new) = (of(&[[3, 8, 8], [10, 0, 0]]), of(&[[10, 16, 16]]));
        let sum = Series::sum([&old, &new]);
        assert_eq!(
            [2, 3, 9, 10, 99].map(|time| sum.at(time)),
            [0., 8., 8., 16., 16.]
        );
        assert_eq!((sum.least(3, 50), sum.most(0, 10)), (8., 8.));
    }
}
