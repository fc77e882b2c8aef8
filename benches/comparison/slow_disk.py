"""Makes a broker's syncs slow, through the library that the crash tests preload."""

from pathlib import Path

from comparison.process import PROJECT, START_TIMEOUT_SECONDS, Command, run


def slow_syncs(sync_ms: int, folder: Path) -> dict[str, str]:
    """The variables under which each sync of a file in `folder` takes at least this long."""
    if sync_ms == 0:
        return {}
    library = folder / "disk.so"
    command: Command = [
        "cc",
        "-std=c23",
        "-shared",
        "-fPIC",
        "-O2",
        "-o",
        library,
        PROJECT / "tests/shim/disk.c",
    ]
    run(command, START_TIMEOUT_SECONDS)
    return {
        "LD_PRELOAD": str(library),
        "SHIM_FOLDER": str(folder),
        "SHIM_SYNC_MICROS": str(sync_ms * 1000),
    }
