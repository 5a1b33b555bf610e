#!/usr/bin/env bash
# Installs oarlock's wheel in the Python of another system, which an x86-64 Linux machine then runs as FOLDER/python.
#
#   emulate.sh windows FOLDER    under Wine       (on Debian: apt install wine wine64)
#   emulate.sh aarch64 FOLDER    under qemu-user  (on Debian: apt install qemu-user)
#
# micromamba fetches that Python from conda-forge, and pip its packages. Later runs only renew the wheel.
set -euo pipefail
system=${1:?name a system: windows or aarch64}
folder=$(realpath -m "${2:?name a folder}")
root=$(realpath "$(dirname "$0")/..")

require() {
    command -v "$1" > /dev/null || { echo "$1 is not installed; see the top of $0" >&2; exit 1; }
}

pip() {
    PIP_ROOT_USER_ACTION=ignore "${PYTHON:-python3}" -m pip --quiet --disable-pip-version-check "$@"
}

windows_launcher() {
    cat <<'LAUNCHER'
#!/usr/bin/env bash
env=$(dirname "$(realpath "$0")")
export WINEPREFIX="$env/../wine" WINEDEBUG=-all WINEPATH="Z:$env;Z:$env/Library/bin"
export PYTHONPYCACHEPREFIX="Z:$env/../bytecode"  # it holds paths, so Linux must not share it
unset PYTHONDONTWRITEBYTECODE  # pip cannot compile for this Python, and each child process would do it again
# Microsoft's own C runtime, as on Windows; no Mono, Gecko, menus or crash dialog.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
WINEDLLOVERRIDES+=";mountmgr.sys="  # or every stat waits for another process
if [ -t 1 ] && [ -t 2 ]; then exec wine "$env/python.exe" "$@"; fi
# Under Wine, Python does not start if its output is a file, so that goes through pipes.
set -o pipefail
{ wine "$env/python.exe" "$@" 2>&1 >&3 | cat >&2; } 3>&1 | cat
LAUNCHER
}

aarch64_launcher() {
    cat <<'LAUNCHER'
#!/usr/bin/env bash
self=$(realpath "$0")
env=$(dirname "$(dirname "$self")")
export QEMU_CPU=${QEMU_CPU:-neoverse-n1} PYTHONPYCACHEPREFIX="$env/../bytecode"
unset PYTHONDONTWRITEBYTECODE
# It passes itself off as sys.executable, so child processes are emulated too.
exec qemu-aarch64 -L "$env/aarch64-conda-linux-gnu/sysroot" -0 "$self" "$env/bin/python3" "$@"
LAUNCHER
}

case $system in
windows)
    require wine
    version=3.11  # from 3.12 on, the platform module asks WMI, which crashes Wine 8
    conda_packages=(--platform win-64 "python=$version")
    wheels=(--platform win_amd64 --target "$folder/env/Lib/site-packages")
    # pip judges markers by the host, so it would miss colorama and bring an MPI.
    extras="[vision,onnx,xla]" tools=(pytest pytest-xdist onnxruntime colorama)
    tools+=("grimp<3.3" "mypy<1.20")  # later ones hold Rust code that needs bcryptprimitives.dll, which Wine 8 lacks
    launcher=env/emulated-python
    ;;
aarch64)
    require qemu-aarch64
    version=3.12
    conda_packages=(--platform linux-aarch64 "python=$version" libstdcxx sysroot_linux-aarch64=2.28)
    wheels=(--platform=manylinux{_2_28,_2_27,2014}_aarch64 --target "$folder/env/lib/python$version/site-packages")
    extras="[vision]" tools=(pytest pytest-xdist)
    launcher=env/bin/emulated-python
    ;;
*)
    echo "$system is neither windows nor aarch64" >&2
    exit 2
    ;;
esac

if [ ! -d "$folder/env/conda-meta" ]; then
    require micromamba
    CONDA_OVERRIDE_GLIBC=2.28 MAMBA_ROOT_PREFIX="$folder/mamba" micromamba create --quiet --yes --no-pyc \
        --prefix "$folder/env" --override-channels --channel conda-forge "${conda_packages[@]}"
    rm -rf "$folder/mamba"
fi
"${system}_launcher" > "$folder/$launcher"
chmod +x "$folder/$launcher"
ln -sf "$launcher" "$folder/python"

rm -rf "$folder/dist"
pip wheel --no-deps --wheel-dir "$folder/dist" "$root"
wheel=$(echo "$folder"/dist/*.whl)
install=(install --upgrade --no-compile --python-version "$version" --only-binary :all: "${wheels[@]}")
# Only a change in what is required brings the other packages again.
required=$(sed -n '/^dependencies/,/^\[project.scripts/p' "$root/pyproject.toml"; echo "$extras ${tools[*]}")
if [ "$required" = "$(cat "$folder/.installed" 2> /dev/null)" ]; then
    pip "${install[@]}" --no-deps "$wheel"
else
    pip "${install[@]}" "$wheel$extras" "${tools[@]}"
    echo "$required" > "$folder/.installed"
fi
