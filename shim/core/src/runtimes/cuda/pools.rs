//! Where each memory pool's blocks lie. Runs in the driver hooks.

use super::block::{Place, key};
use super::records::LEDGER;
use crate::sys::shared_map::SharedMap;
use leakshim_schema::Resource;

/// The pools that the program was shown and need not own, such as the default ones.
static SHOWN: SharedMap<usize, Place> = SharedMap::new();

pub fn note_shown(pool: usize, place: Place) {
    // The handle of a pool that the program owns can come back as that of another.
    if LEDGER.find(key(Resource::Pool, pool)).is_none() {
        SHOWN.insert(pool, place);
    }
}

pub fn place_of(pool: usize) -> Option<Place> {
    let owned = LEDGER.find(key(Resource::Pool, pool));
    owned.map(|pool| pool.place).or_else(|| SHOWN.get(pool))
}

pub fn abandon() {
    SHOWN.abandon();
}
