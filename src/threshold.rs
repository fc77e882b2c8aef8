//! Sizes at which the broker changes how it works.

/// A size that the seeded simulation can lower, so that a small run gets past it.
#[derive(Clone, Copy)]
pub struct Threshold {
    real: usize,
    #[cfg_attr(not(test), expect(dead_code))]
    simulated: usize,
}

#[cfg(test)]
thread_local! {
    /// Set for a simulated run. Its bits pick the thresholds that are lowered.
    pub static LOWERED: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

impl Threshold {
    pub const fn new(real: usize, simulated: usize) -> Self {
        Self { real, simulated }
    }

    #[inline]
    pub fn get(self) -> usize {
        #[cfg(test)]
        if LOWERED.get() >> ((self.real + self.simulated) % 61) & 1 == 1 {
            return self.simulated;
        }
        self.real
    }
}
