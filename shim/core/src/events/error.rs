//! One fault of the program's, such as a mismatched free. May run anywhere.

use crate::unwind::SiteId;
use leakshim_schema::Fault;

/// As the dump's `Error`, with the shim's own stack ids.
#[derive(Clone)]
pub struct Error {
    pub fault: Fault,
    pub count: u64,
    pub site: SiteId,
    pub address: usize,
    pub size: usize,
    pub allocated_at: Option<SiteId>,
    pub freed_at: Option<SiteId>,
    pub earlier_life: Option<[SiteId; 2]>,
}

impl Error {
    /// One occurrence, with no block.
    pub fn new(fault: Fault, site: SiteId) -> Self {
        Self {
            fault,
            count: 1,
            site,
            address: 0,
            size: 0,
            allocated_at: None,
            freed_at: None,
            earlier_life: None,
        }
    }
}
