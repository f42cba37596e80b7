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
}
