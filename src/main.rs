use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// After this many milliseconds, freed memory goes back to the system. By default, it would stay for
/// seconds, and add a quarter to the peak.
const PURGE_DELAY: std::ffi::c_long = 25;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY);
    duemq::cli::main()
}
