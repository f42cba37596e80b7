//! Leaves out the growth that every Python program has.

use super::holder::GrowingHolder;
use super::trend::Fate;
use crate::report::Space;
use crate::symbolize::authorship;

/// The interpreter and its packages have dozens of bounded caches that fill slowly, up to about this.
const PACKAGES_CACHES: u64 = 1 << 20;

pub fn is_noise(holder: &GrowingHolder) -> bool {
    let mut stacks = holder.sites.iter().map(|site| &site.stack);
    if stacks.clone().any(|stack| stack.interpreter().is_none()) {
        return false;
    }
    // Garbage that waits for the collector is held by nothing, and yet is no leak.
    if holder.fate == Fate::Lost {
        return holder.sites.iter().all(|site| site.leak.is_none());
    }
    let variable = holder.root.as_ref().filter(|root| root.is_python);
    let is_users = variable.is_some_and(|root| root.name.starts_with("__main__."))
        || stacks.any(|stack| {
            let mut users = authorship::users_frames(stack).peekable();
            let innermost = stack.python_sites().next();
            let is_direct = users
                .peek()
                .zip(innermost)
                .is_some_and(|(frame, site)| std::ptr::eq(frame.site, &**site));
            variable.is_some() && is_direct || users.any(|frame| !frame.symbol.is_python)
        });
    let is_on_host = holder.sites.iter().all(|site| site.space == Space::Host);
    !is_users && is_on_host && holder.gained().bytes < PACKAGES_CACHES
}
