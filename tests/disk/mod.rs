//! The real binary, on disks that fill or fail, and beside other programs that use its journal.

mod broker;
mod copies;
mod deleted;
mod failures;
mod full;
mod outsiders;
