//! Bad input and heavy load against the real binary, under a memory cap, while a good client
//! carries on. `DUEMQ_FULL_SIZE=1` gives the load its full size.

mod capped;
#[allow(dead_code)]
mod connections;
mod counts;
mod input;
mod load;
