# Sourced by ops/test: installs the programs that the tests run.

# debian PROGRAM PACKAGE: installs the package unless the program is there.
debian() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || { echo "The tests need $1: install $2." >&2; exit 2; }
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    [ -n "${apt_updated:-}" ] || $sudo apt-get update -qq
    apt_updated=1
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2" >/dev/null
}

install_test_tools() {
    debian git git
    debian bwrap bubblewrap
    debian npm npm
    debian chromium chromium
    debian promtool prometheus
    debian systemd-analyze systemd
    debian rg ripgrep

    if ! cmp -s ops/npm-packages.txt "$tools/agents/installed"; then
        mkdir -p "$tools/agents"
        xargs npm install --prefix "$tools/agents" --no-audit --no-fund --no-package-lock --loglevel=error <ops/npm-packages.txt
        cp ops/npm-packages.txt "$tools/agents/installed"
    fi
    if ! cmp -s ops/conda-packages.txt "$tools/conda/installed"; then
        conda=$(command -v micromamba || command -v mamba || command -v conda) ||
            { echo "The tests need micromamba, mamba or conda, for the programs in ops/conda-packages.txt." >&2; exit 2; }
        rm -rf "$tools/conda"
        xargs "$conda" create --yes --quiet --prefix "$tools/conda" --override-channels --channel conda-forge <ops/conda-packages.txt
        cp ops/conda-packages.txt "$tools/conda/installed"
    fi
}
