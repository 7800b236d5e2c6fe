#!/usr/bin/env bash
# Installs the programs that the tests need into .tools/bin, unless they are
# there or in KUBEBUILDER_ASSETS.
set -euo pipefail

kubernetes=1.34.3
etcd=3.4.16
helm=4.2.0
golangci_lint=2.12.2
setup_envtest=v0.25.3

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
os=$(go env GOHOSTOS)
arch=$(go env GOHOSTARCH)

missing() {
  local program
  for program; do
    # The Makefile looks for the linter only in .tools.
    if [[ $program != golangci-lint && -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$program ]]; then continue; fi
    [[ -x $tools/bin/$program ]] || return 0
  done
  return 1
}

from_conda_forge() {
  local packages=() verb=create
  if missing etcd; then packages+=("etcd=$etcd"); fi
  if missing kube-apiserver kube-controller-manager kube-scheduler; then packages+=("kubernetes-server=$kubernetes"); fi
  if missing kubectl; then packages+=("kubernetes-client=$kubernetes"); fi
  if missing helm; then packages+=("kubernetes-helm=$helm"); fi
  if missing golangci-lint; then packages+=("golangci-lint=$golangci_lint"); fi
  # micromamba refuses to create an environment in a folder that exists.
  if [[ -d $tools ]]; then verb=install && mkdir -p "$tools/conda-meta"; fi
  micromamba "$verb" --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "${packages[@]}"
}

# download URL SUMS_URL saves a file in $scratch, if its digest is among the published ones.
download() {
  local file=$scratch/${1##*/} digest sums
  curl --fail --silent --show-error --location --retry 3 --output "$file" "$1"
  sums=$(curl --fail --silent --show-error --location --retry 3 "$2")
  digest=$(if [[ $os == darwin ]]; then shasum -a 256 "$file"; else sha256sum "$file"; fi)
  if [[ $sums != *"${digest%% *}"* ]]; then
    echo "$1 does not match its published checksum" >&2
    exit 1
  fi
}

from_releases() {
  local program url name assets
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  mkdir -p "$tools/bin"
  if missing etcd kube-apiserver kubectl; then
    assets=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@$setup_envtest" use "${kubernetes%.*}.x" --bin-dir "$scratch" --print path)
    chmod u+w "$assets"
    install "$assets"/* "$tools/bin"
  fi
  for program in kube-controller-manager kube-scheduler; do
    missing $program || continue
    if [[ $os != linux ]]; then
      echo "Kubernetes releases $program only for Linux: install micromamba, or put it into KUBEBUILDER_ASSETS" >&2
      exit 1
    fi
    url=https://dl.k8s.io/release/v$kubernetes/bin/$os/$arch/$program
    download "$url" "$url.sha256"
    install "$scratch/$program" "$tools/bin"
  done
  if missing helm; then
    name=helm-v$helm-$os-$arch.tar.gz
    download "https://get.helm.sh/$name" "https://get.helm.sh/$name.sha256sum"
    tar -xzf "$scratch/$name" -C "$tools/bin" --strip-components=1 "$os-$arch/helm"
  fi
  if missing golangci-lint; then
    url=https://github.com/golangci/golangci-lint/releases/download/v$golangci_lint
    name=golangci-lint-$golangci_lint
    download "$url/$name-$os-$arch.tar.gz" "$url/$name-checksums.txt"
    tar -xzf "$scratch/$name-$os-$arch.tar.gz" -C "$tools/bin" --strip-components=1 "$name-$os-$arch/golangci-lint"
  fi
}

if missing etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm golangci-lint; then
  echo "Installing the test programs into $tools" >&2
  if command -v micromamba >/dev/null; then from_conda_forge; else from_releases; fi
fi
