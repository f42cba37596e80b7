//! Whether a site's history shows that it keeps growing. Safe code; runs in a check.
//! `docs/growth.md` gives the rules in words.
#![forbid(unsafe_code)]

use super::history::Past;
use super::stamp::Stamp;
use super::totals::weight;

const LEAST_RISES: u64 = 4;

/// The moment at which a site is judged, and the site's weight then.
pub struct Present {
    pub weight: u64,
    pub allocs: u64,
    pub releases: u32,
    pub stamp: Stamp,
}

/// The history of several sites taken as one, in the windows of the oldest.
pub fn sum<'a>(parts: impl Iterator<Item = &'a Past> + Clone) -> Option<Past> {
    let oldest = parts.clone().min_by_key(|part| part.start)?;
    let risen = parts.clone().filter(|part| part.rises > 0);
    let latest = risen.max_by_key(|part| part.last_rises[1].0)?;
    let floors = (0..oldest.floors.len() as u64).map(|index| {
        let from = oldest.start + index * oldest.window;
        let floor = |part| floor_during(part, from, from + oldest.window - 1);
        parts.clone().map(floor).fold(0, u64::saturating_add)
    });
    Some(Past {
        floors: floors.collect(),
        rises: parts.clone().map(|part| part.rises).sum(),
        last_rises: latest.last_rises,
        last_rise_stamp: latest.last_rise_stamp,
        last_rise_releases: latest.last_rise_releases,
        ..*oldest
    })
}

fn floor_during(past: &Past, first: u64, last: u64) -> u64 {
    if last < past.start {
        return weight(past.start_amount);
    }
    let [first, last] = [first, last].map(|time| {
        let index = time.saturating_sub(past.start) / past.window;
        (index as usize).min(past.floors.len() - 1)
    });
    past.floors[first..=last].iter().copied().min().unwrap_or(0)
}

pub fn is_growing(past: &Past, now: &Present) -> bool {
    if past.rises < LEAST_RISES {
        return false;
    }
    let kept = kept_since(&past.floors);
    // How far the site has been seen to fall back.
    let swing = past
        .floors
        .iter()
        .zip(&kept)
        .map(|(floor, kept)| floor - kept);
    let swing = swing.max().unwrap_or(0);
    let climbs = climbs_throughout(&kept, swing) || climbs_of_late(&kept, swing);
    let multiplies = multiplies(past, now, swing);
    (climbs && has_risen_lately(past, now, &kept) || multiplies)
        && is_more_than_a_burst(past, now)
        && !was_filled_before_the_work(past, now, multiplies)
        && !has_settled(past, now)
}

/// For each window, the weight that has been live ever since.
fn kept_since(floors: &[u64]) -> Vec<u64> {
    let mut kept = floors.to_vec();
    for index in (1..kept.len()).rev() {
        kept[index - 1] = kept[index - 1].min(kept[index]);
    }
    kept
}

/// The first quarter of a site's life is left to warm-up. It must gain in each of the others, by
/// more than chance would explain, and must not be levelling off.
fn climbs_throughout(kept: &[u64], swing: u64) -> bool {
    let bounds = [1, 2, 3, 4].map(|quarter| (kept.len() - 1) * quarter / 4);
    let slopes = [0, 1, 2].map(|part| {
        let (start, end) = (bounds[part], bounds[part + 1]);
        (kept[end] - kept[start]) as f64 / (end - start).max(1) as f64
    });
    let least = slopes.into_iter().fold(f64::MAX, f64::min);
    let most = slopes.into_iter().fold(0.0, f64::max);
    let (base, gain) = (kept[bounds[0]], kept[bounds[3]] - kept[bounds[0]]);
    // A gain that is small beside what was there must be all the more regular.
    let is_convincing = match gain >= base / 2 {
        true => gain / 3 > swing && slopes[2] * 3.0 >= slopes[0],
        false => gain / 8 > swing && least * 2.0 >= most,
    };
    least > 0.0 && is_convincing
}

/// The last new high is no longer ago than the site's earlier pauses would lead one to expect.
fn has_risen_lately(past: &Past, now: &Present, kept: &[u64]) -> bool {
    let mut levels = kept.chunk_by(|one, other| one == other).map(<[u64]>::len);
    levels.next_back();
    let longest_pause = levels.skip(1).max().map_or(0, |windows| windows - 1) as u64;
    let (life, [_, (last_rise, _)]) = (now.allocs.saturating_sub(past.start), past.last_rises);
    now.allocs.saturating_sub(last_rise) <= life / 5 + life / kept.len() as u64 * longest_pause
}

/// A leak may set in after the site has long been level. It must then show in every window.
fn climbs_of_late(kept: &[u64], swing: u64) -> bool {
    let recent = &kept[kept.len() * 3 / 5..];
    let gains: Vec<u64> = recent.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let (least, most) = (gains.iter().min(), gains.iter().max());
    gains.len() >= 3
        && least
            .zip(most)
            .is_some_and(|(&least, &most)| least > swing && least >= most / 2)
}

/// A buffer that doubles is level between its steps, which come ever further apart. It is growing
/// as long as the next step is not overdue.
fn multiplies(past: &Past, now: &Present, swing: u64) -> bool {
    let [(earlier_time, earlier_height), (time, height)] = past.last_rises;
    let pause = time.saturating_sub(earlier_time);
    swing == 0
        && height.saturating_sub(earlier_height) >= height / 6
        && now.weight >= height / 2
        && pause >= time.saturating_sub(past.start) / 6
        && now.allocs.saturating_sub(time) <= pause * 2 + pause / 8
}

/// Start-up may dwarf a program's main loop, which is then known by the frees between the rises.
fn is_more_than_a_burst(past: &Past, now: &Present) -> bool {
    now.allocs.saturating_sub(past.start) >= now.allocs / 8
        || is_in_work_cycle(past) && past.rises >= 16
        || releases_in_climb(past) >= past.rises * 2 && past.rises >= 7
}

fn releases_in_climb(past: &Past) -> u64 {
    (past.last_rise_releases.wrapping_sub(past.start_releases)).into()
}

fn is_in_work_cycle(past: &Past) -> bool {
    releases_in_climb(past) >= past.rises / 2
}

/// Filling a pool may dwarf a program's main loop, which is then known by the frees that follow.
fn was_filled_before_the_work(past: &Past, now: &Present, multiplies: bool) -> bool {
    const LEAST_CALLS: u32 = 16;
    let [_, (last_rise, _)] = past.last_rises;
    // A buffer frees its predecessor at each rise, which is no sign of work.
    let holds_pool =
        multiplies && releases_in_climb(past) < last_rise.saturating_sub(past.start) / 4;
    (holds_pool || !is_in_work_cycle(past))
        && now.allocs.saturating_sub(last_rise) >= LEAST_CALLS.into()
        && now.releases.wrapping_sub(past.last_rise_releases) >= LEAST_CALLS
}

/// A program that fills its pools and then allocates no more has a clock that stops at the top of
/// the climb, so this alone looks at real time. A server that merely waits has not settled: it is
/// known by having freed, or waited, during the climb as well.
fn has_settled(past: &Past, now: &Present) -> bool {
    const LEAST_WORK: u64 = 2_000;
    const LEAST_WAIT: u64 = 100_000;
    let climb = past.last_rise_stamp.since(past.start_stamp);
    let rest = now.stamp.since(past.last_rise_stamp);
    let is_serving = is_in_work_cycle(past) || climb.elapsed > LEAST_WAIT / 5 + climb.worked * 2;
    rest.worked > LEAST_WORK + climb.worked * 2
        || !is_serving && rest.elapsed > LEAST_WAIT + climb.elapsed * 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use leakshim_schema::Amount;

    const STEPS: u64 = 1600;

    /// Judges a site whose weight at each allocation `weight` gives, in a program that frees something
    /// at each too. `rest` is the processor time after the last.
    fn grows_with_rest(weight: impl Fn(u64) -> u64, rest: u64) -> bool {
        let weights: Vec<u64> = (0..STEPS).map(weight).collect();
        let mut highs = vec![(0, 0), (0, weights[0])];
        for (&height, time) in weights.iter().zip(0..) {
            highs.extend((height > highs[highs.len() - 1].1).then_some((time, height)));
        }
        let last_rises @ [_, (last_rise, _)] = *highs.last_chunk().unwrap();
        let at = |micros| Stamp {
            elapsed: micros,
            worked: micros,
        };
        let past = Past {
            floors: weights
                .chunks(100)
                .map(|window| *window.iter().min().unwrap())
                .collect(),
            window: 100,
            start: 0,
            start_stamp: at(0),
            start_amount: Amount::default(),
            start_releases: 0,
            rises: highs.len() as u64 - 2,
            last_rises,
            last_rise_stamp: at(last_rise),
            last_rise_releases: last_rise as u32,
        };
        let weight = weights[weights.len() - 1];
        is_growing(
            &past,
            &Present {
                weight,
                allocs: STEPS,
                releases: STEPS as u32,
                stamp: at(STEPS + rest),
            },
        )
    }

    fn grows(weight: impl Fn(u64) -> u64) -> bool {
        grows_with_rest(weight, 0)
    }

    #[test]
    fn a_steady_a_noisy_a_late_and_a_doubling_climb_are_growth() {
        assert!(grows(|time| 40 * time));
        assert!(grows(|time| 40 * time + time * 7919 % 500));
        assert!(grows(|time| 5000 + 40 * time.saturating_sub(800)));
        assert!(grows(|time| 8 * (time + 1).next_power_of_two()));
    }

    #[test]
    fn a_bounded_cache_a_batch_and_one_step_are_not() {
        assert!(!grows(|time| 40 * time.min(500)));
        assert!(!grows(|time| 40 * (time % 300)));
        assert!(!grows(|time| if time < 1200 { 100 } else { 90_000 }));
        assert!(!grows(|time| 100_000 - 100_000 * 50 / (time + 50)));
    }

    #[test]
    fn a_table_that_is_filled_and_then_long_used_is_not() {
        assert!(!grows_with_rest(|time| 40 * time, 1_000_000));
    }
}
