//! How much had been learnt when some code was first seen. None of that concerns the code, so
//! unloading it need look only at what came later. May run anywhere.

use super::node::next_id;
use super::site::SiteId;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many rules have been put in the cache.
pub(super) static RULES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Age {
    pub first_site: SiteId,
    pub rules: usize,
}

impl Age {
    pub const OLDEST: Self = Self {
        first_site: SiteId::UNKNOWN,
        rules: 0,
    };

    pub fn now() -> Self {
        Self {
            first_site: next_id(),
            rules: RULES.load(Relaxed),
        }
    }
}
