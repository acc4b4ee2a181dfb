# shellcheck shell=bash
# What the scripts share. Source it; it moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export KVROUTE_CACHE=${KVROUTE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kvroute}

say() { printf '%s\n' "$*" >&2; }

installed() { [[ $(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Installs the Debian packages that are missing, or says which they are and fails.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. Going on, in the hope that you have the likes of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "Installing ${missing[*]}"
  if ! { "${as_root[@]}" apt-get update -qq || true; } >&2 ||
    ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2; then
    say "Could not install the packages. As root, run:"
    say "  apt-get update && apt-get install ${missing[*]}"
    return 1
  fi
}

# It brings Boost's headers too. Debian 12's default Boost is 1.74, so there we ask for 1.81 by name.
boost_package() {
  local version=""
  if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then version=1.81; fi
  echo "libboost-url$version-dev"
}

# A compiler needs up to 1 GB, so small machines get fewer jobs than cores.
build_jobs() {
  awk -v cores="$(nproc)" '/^MemTotal/ { n = int($2 / 1000000); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo
}

# Puts a package's programs on the PATH without installing it, which would start its daemon.
unpack_package() {
  local package=$1 program=$2 tools=$KVROUTE_CACHE/tools
  export PATH=$PATH:$tools/usr/bin:$tools/usr/sbin
  if command -v "$program" >/dev/null; then return; fi
  mkdir -p "$tools"
  (cd "$tools" && apt-get download -qq "$package" && dpkg-deb -x "$package"_*.deb . && rm "$package"_*.deb) >&2
}

# copy_licences FOLDER FILE...: the licences of the Debian packages that the files belong to. Each is named after the
# source package and its version, by which `apt-get source` gets the code.
copy_licences() {
  local folder=$1 file package common
  mkdir -p "$folder"
  for file in "${@:2}"; do
    package=$(dpkg-query --search "*$(realpath "$file" | sed 's|^/usr||')" | sed -n '1s/: .*//p')
    file=/usr/share/doc/${package%:*}/copyright
    # shellcheck disable=SC2016
    cp "$file" "$folder/$(dpkg-query --show --showformat='${source:Package}_${source:Version}' "$package" | tr : _)"
    for common in /usr/share/common-licenses/*; do
      if grep -qF "$common" "$file"; then cp "$common" "$folder"; fi
    done
  done
}

# nginx and HAProxy, to compare with.
need_proxies() {
  local libraries
  mapfile -t libraries < <(apt-cache depends haproxy | awk '/ Depends: lib(lua|opentracing|jemalloc|pcre)/ { print $2 }')
  need_packages python3 "${libraries[@]}"
  unpack_package nginx nginx
  unpack_package haproxy haproxy
}

# Runs a command in a network namespace of its own, which has loopback alone.
offline() { unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' offline "$@"; }

# Installs packages from conda-forge into the folder $1 of the cache.
conda_create() {
  if ! command -v micromamba >/dev/null; then
    say "This needs micromamba on the PATH: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    return 1
  fi
  micromamba create -y -q -p "$KVROUTE_CACHE/$1" -c conda-forge "${@:2}" >&2
}

# install_engine NAME [CONDA-PACKAGE...]: a Python with PyTorch for CPUs and tests/real/NAME/requirements.txt, and the
# tokenizer of a small model, in $KVROUTE_CACHE/NAME.
install_engine() {
  local name=$1 prefix=$KVROUTE_CACHE/$1 wanted
  wanted=$(cat "scripts/install-$name" "tests/real/$name/requirements.txt" | sha256sum)
  [[ $(cat "$prefix/installed" 2>/dev/null) != "$wanted" ]] || return 0

  rm -rf "$prefix"
  conda_create "$@" python=3.13 'pytorch=2.14.1=cpu*' pip
  # Without --no-deps, pip would replace this PyTorch with one for CUDA, which is twice the size.
  "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps -r "tests/real/$name/requirements.txt" >&2
  HF_HUB_DISABLE_TELEMETRY=1 "$prefix/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --quiet --local-dir "$prefix/model" \
    config.json generation_config.json tokenizer.json tokenizer_config.json special_tokens_map.json >&2
  echo "$wanted" >"$prefix/installed"
}

# install_rival NAME==VERSION [PACKAGE...]: the packages, if any, stand in for its own dependencies. Each has an
# environment of its own, since SMG and the SGLang router descend from one package.
install_rival() {
  local prefix=$KVROUTE_CACHE/rivals/${1%==*}
  [[ $(cat "$prefix/installed" 2>/dev/null) != "$1" ]] || return 0
  need_packages python3-venv
  say "Installing $1"
  /usr/bin/python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet "${2:-$1}" "${@:3}" >&2
  (($# == 1)) || "$prefix/bin/pip" install --quiet --no-deps "$1" >&2
  echo "$1" >"$prefix/installed"
}
