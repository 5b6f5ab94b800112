# Sourced by ops/test: installs the programs that the tests run.

# debian PROGRAM PACKAGE...: installs the packages unless the program is there.
debian() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || { echo "The tests need $1: install $2." >&2; exit 2; }
    shift
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    [ -n "${apt_updated:-}" ] || $sudo apt-get update -qq
    apt_updated=1
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# pinned LIST FOLDER COMMAND...: runs the command on the lines of the list, unless the folder has them already.
pinned() {
    list=$1 folder=$tools/$2
    shift 2
    cmp -s "$list" "$folder/installed" && return
    rm -rf "$folder"
    mkdir -p "$folder"
    xargs "$@" <"$list"
    cp "$list" "$folder/installed"
}

install_system_packages() {
    debian runc runc
    debian podman podman
    debian mmdebstrap mmdebstrap debian-archive-keyring
    ops/test-image &
    debian chromium chromium
    debian promtool prometheus
    debian systemd-analyze systemd
    debian socat socat
    debian curl curl
    debian pip python3-pip
    debian zsh zsh
    debian mvn maven
    wait $!
}

install_test_tools() {
    pinned ops/conda-packages.txt conda python ops/install_conda.py "$tools/conda"
    PATH=$tools/agents/node_modules/.bin:$tools/conda/bin:$PATH
    pinned ops/npm-packages.txt agents npm install --prefix "$tools/agents" --no-audit --no-fund --no-package-lock --loglevel=error
    # LiteLLM pins libraries that Harness also uses, so it has an environment of its own.
    pinned ops/litellm.txt litellm "$tools/uv/bin/uv" pip install --quiet --compile-bytecode --python python --target "$tools/litellm"
}

# try_the_wheel VERSION...: installs Harness as a user would on each Python, with no pins, and checks the example there.
try_the_wheel() {
    folder=$(mktemp -d)
    "$tools/uv/bin/uv" build --quiet --wheel --out-dir "$folder"
    for version do
        [ -x "$tools/python$version/bin/python" ] || python ops/install_conda.py "$tools/python$version" "python=$version"
        "$tools/uv/bin/uv" venv --quiet --python "$tools/python$version/bin/python" "$folder/$version"
        "$tools/uv/bin/uv" pip install --quiet --only-binary :all: --python "$folder/$version/bin/python" "$folder"/*.whl
        ops/offline env -i PATH="$PATH" HOME="$folder" "$folder/$version/bin/harness" eval check examples/money-rounding
    done
    rm -rf "$folder"
}
