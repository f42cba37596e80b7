//! Carries a baseline's comments over to the entries that replace theirs in an upgrade.

use super::signature::Signature;
use super::signer::Signer;
use crate::findings::Site;
use std::collections::BTreeMap;

/// Whole lines, by the entry that they stand above. Those of no entry go to the top of the file.
#[derive(Default)]
pub struct Comments(pub BTreeMap<Option<Signature>, Vec<String>>);

impl Comments {
    /// Each entry's comments go to the first entry that is made of one of its sites.
    pub fn moved_to(mut self, sites: &[Site<'_>]) -> Self {
        let (mut moved, mut signer) = (Self::default(), Signer::default());
        for site in sites {
            let new = Some(signer.whole(site));
            let olds = [&new, &Some(signer.short(site))].map(|old| self.0.remove(old));
            for lines in olds.into_iter().flatten() {
                moved.0.entry(new.clone()).or_default().extend(lines);
            }
        }
        moved
            .0
            .insert(None, self.0.into_values().flatten().collect());
        moved
    }
}
