# Sourced by the other scripts: finds the project, and sets up what they need.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$root/.venv}
python=${PYTHON:-python3}

fail() {
    echo "$*" >&2
    exit 1
}

# debian_install PACKAGE...: as root, or through sudo once the user agrees (ASSUME_YES=1 does).
debian_install() {
    local advice="Missing: $*. Install with: sudo apt-get install $*" sudo=() answer
    command -v apt-get >/dev/null || fail "Missing: $* (these are Debian's names). Install them, and run this again."
    if ((EUID)); then
        command -v sudo >/dev/null || fail "$advice"
        if [[ ${ASSUME_YES:-} != 1 ]]; then
            [[ -t 0 ]] || fail "$advice"
            read -r -p "Missing: $*. Install with sudo apt-get? [y/N] " answer
            [[ $answer == [yY]* ]] || fail "$advice"
        fi
        sudo=(sudo)
    fi
    echo "Installing $*" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Make the virtualenv if it isn't there, put shinobi in it, and activate it.
use_venv() {
    if [[ ! -x $venv/bin/pip ]]; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            fail "shinobi needs Python 3.11 or newer. Name one with PYTHON=..."
        "$python" -c 'import ensurepip' 2>/dev/null || debian_install python3-venv
        "$python" -m venv "$venv"
    fi
    export PATH=$venv/bin:$PATH
    local package editable=()
    for package in "$root"/shinobi-*/; do
        editable+=(--editable "$package")
    done
    pip_install pip 'pip>=25.1'
    pip_install shinobi "${editable[@]}"
}

# pip_install NAME ARGUMENT...: skipped if it was done since the requirements last changed.
pip_install() {
    local stamp=$venv/.installed-$1 wanted
    wanted=$(cat "$root"/pyproject.toml "$root"/*/pyproject.toml "$root"/examples/*/*.txt | cksum)
    if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
        echo "Installing $1 in $venv" >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"
        echo "$wanted" >"$stamp"
    fi
}

# What dataset states need: about 260 MB.
install_msv4() {
    pip_install msv4 --editable "$root/shinobi-core" --editable "$root/shinobi-msv2[states]"
}

# Published cab libraries, as data for the tests: each in a directory of its own.
install_cab_libraries() {
    local library
    for library in cult-cargo==0.2.1 dde-cargo==0.3.0 tart-cargo==0.4.12 dosho==0.1.0b4 dosho==0.2.0b1 stimela==1.8.3; do
        pip_install "$library" --no-deps --ignore-requires-python --upgrade --target "$venv/cab-libraries/${library/==/-}" "$library"
    done
}

# The programs of examples/selfcal.
install_selfcal_tools() {
    local missing=()
    command -v wsclean >/dev/null || missing+=(wsclean)
    command -v aoflagger >/dev/null || missing+=(aoflagger)
    if command -v dpkg >/dev/null && ! dpkg -s casacore-data &>/dev/null; then
        missing+=(casacore-data)
    fi
    ((${#missing[@]} == 0)) || debian_install "${missing[@]}"
    pip_install selfcal-libraries --requirement "$root/examples/selfcal/requirements.txt"
    # QuartiCal needs pydantic 1, so the tools have an environment of their own.
    [[ -x $venv/tools/bin/pip ]] || "$python" -m venv "$venv/tools"
    venv=$venv/tools pip_install pip 'pip>=25.1'
    venv=$venv/tools pip_install selfcal-tools --requirement "$root/examples/selfcal/tools.txt"
    ln -sf "$venv"/tools/bin/{goquartical,breizorro} "$venv/bin/"
}
