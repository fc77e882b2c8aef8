# shellcheck shell=bash
# Installs the pinned clients and tools. Sourced from the top of the repository.

target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# Installs the given requirements file in a virtual environment, and puts that on PATH.
setup_python() {
    local venv=$target_dir/interop/venv
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv" || return
    PATH=$venv/bin:$PATH
    pip install --quiet --requirement "$1"
}

setup_node() {
    npm --prefix tests/interop/rhea ci --ignore-scripts --no-audit --no-fund --prefer-offline
}

# With the examples, the dependencies have the features that they have in `cargo test`, so the two
# share one build.
build_broker() {
    cargo build --locked --bins --examples
}
