#!/bin/sh
# Unpacks the distribution's cloud-init, with the Python libraries that it needs, into
# .tools/cloud-init for the tests of the wipe script. Nothing is installed, so
# none of its services can run, and root is not needed.
set -eu

target=$(cd "$(dirname "$0")/.." && pwd)/.tools/cloud-init

fail() {
	echo "hack/cloud-init.sh: $1" >&2
	exit 1
}

usable() {
	PYTHONPATH=$1/usr/lib/python3/dist-packages /usr/bin/python3 -B -c \
		'import cloudinit.stages, cloudinit.sources.DataSourceAzure, cloudinit.sources.DataSourceEc2, cloudinit.sources.DataSourceGCE'
}

if [ -d "$target" ] && usable "$target" 2>/dev/null; then
	exit 0
fi
command -v apt-get >/dev/null ||
	fail "the tests need Debian's cloud-init package, and this system has no apt-get; run them on Debian or Ubuntu, for example in the golang container image"
[ -x /usr/bin/python3 ] || fail "/usr/bin/python3 is missing; run: apt-get install python3"

mkdir -p "$(dirname "$target")"
work=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# Package lists of our own leave the system's alone, which may be stale or empty.
mkdir -p lists/partial cache
set -- -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)"
apt-get "$@" -qq update || fail "cannot fetch the package lists"
packages=$(apt-cache "$@" depends --recurse --important cloud-init |
	grep -E '^(cloud-init(-base)?|python3-[a-z0-9.+-]+|libyaml-0-2)$' | grep -v '^python3-minimal$')
echo "$packages" | xargs apt-get "$@" -qq download || fail "cannot download cloud-init"
for package in ./*.deb; do
	dpkg -x "$package" root
done

usable "$work/root" || fail "the unpacked cloud-init cannot be imported"
# The tests write no bytecode, and would compile the library at each boot.
/usr/bin/python3 -m compileall -qq root/usr/lib/python3/dist-packages || true
rm -rf "$target"
mv root "$target"
