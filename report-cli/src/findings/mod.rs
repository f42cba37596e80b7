//! Joins the sites that one fix would cure into findings.
//!
//! A [`Site`] is what one process leaked or did wrong from one stack, in one test. [`causes`] numbers
//! the sites so that those with one cause are equal, and a [`Finding`] is some sites of one cause.

mod companions;
mod finding;
mod join;
mod site;
mod test_names;

pub use finding::{Diagnosis, Finding, Total};
pub use join::causes;
pub use site::{Evidence, Site, sites};
pub use test_names::{is_framework, tests_of};
