//! Leaves out the growth that every Python program has.

use super::holder::GrowingHolder;
use super::trend::Fate;
use crate::report::Space;
use crate::symbolize::authorship;
use leakshim_schema::python::IMPORTLIB;

/// The interpreter and its packages have dozens of bounded caches that fill slowly, up to about this.
const PACKAGES_CACHES: u64 = 1 << 20;

pub fn is_noise(holder: &GrowingHolder) -> bool {
    let stacks = holder.sites.iter().map(|site| &site.stack);
    if stacks.clone().any(|stack| stack.interpreter().is_none()) {
        return false;
    }
    // Garbage that waits for the collector is held by nothing, and yet is no leak.
    if holder.fate == Fate::Lost {
        return holder.sites.iter().all(|site| site.leak.is_none());
    }
    let lead = &holder.sites[0].stack;
    // The shim knows a package only in the usual folders, and leaves out only those imports.
    let outermost = lead
        .python_sites()
        .last()
        .and_then(|site| site.frames().next());
    if outermost.is_some_and(|it| it.symbol.path.as_deref() == Some(IMPORTLIB))
        && authorship::users_frames(lead).next().is_none()
    {
        return true;
    }
    let innermost = lead
        .python_sites()
        .next()
        .zip(authorship::users_frames(lead).next());
    let is_users_line = innermost.is_some_and(|(site, frame)| std::ptr::eq(&**site, frame.site));
    let variable = holder.root.as_ref().filter(|root| root.is_python);
    let is_users = variable.is_some_and(|root| is_users_line || root.name.starts_with("__main__."))
        || stacks
            .flat_map(authorship::users_frames)
            .any(|frame| !frame.symbol.is_python);
    let is_on_host = holder.sites.iter().all(|site| site.space == Space::Host);
    !is_users && is_on_host && holder.gained().bytes < PACKAGES_CACHES
}
