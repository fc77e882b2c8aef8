# shellcheck shell=bash
# Installs the pinned clients and tools. Sourced from the top of the repository.

work_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}/interop")

# Installs the given requirements file in a virtual environment, and puts that on PATH.
setup_python() {
    [[ -x $work_dir/venv/bin/pip ]] || python3 -m venv "$work_dir/venv"
    PATH=$work_dir/venv/bin:$PATH
    pip install --quiet --requirement "$1"
}

setup_node() {
    npm --prefix tests/interop/rhea ci --ignore-scripts --no-audit --no-fund --prefer-offline
}
