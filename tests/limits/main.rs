//! Bad input and heavy load against the real binary, under a memory cap, while a good client
//! carries on. `DUEMQ_FULL_SIZE=1` gives the load its full size.

mod capped;
#[allow(dead_code)]
#[path = "../access/clients.rs"]
mod clients;
mod connections;
mod counts;
mod input;
mod load;
#[path = "../support/mod.rs"]
mod support;
