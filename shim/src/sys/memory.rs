//! How code that only reads the program's memory gets at it. Safe code; may run anywhere.
#![forbid(unsafe_code)]

pub trait ReadWords {
    /// Fills `words` from `address` on, and returns how many could be read.
    fn read(&self, address: usize, words: &mut [usize]) -> usize;

    /// All `N` words at `address`, or none.
    fn words<const N: usize>(&self, address: usize) -> Option<[usize; N]> {
        let mut words = [0; N];
        (self.read(address, &mut words) == N).then_some(words)
    }
}
