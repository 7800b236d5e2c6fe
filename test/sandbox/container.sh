# Plays the container runtime. It runs in user and mount namespaces of its own.
#
# Arguments: DISK ROOTFS CAPABILITIES [HOST_PATH MOUNT_PATH ro|rw]... -- COMMAND...
set -eu
disk=$1 rootfs=$2 capabilities=$3
shift 3

bind() {
	mkdir -p "$2"
	mount --rbind "$1" "$2"
	[ "$3" = rw ] || mount -o remount,bind,ro "$2"
}

# The node borrows this system's programs, read-only.
for path in /usr /bin /sbin /lib /lib64 /etc/alternatives; do
	[ ! -d $path ] || bind $path "$disk$path" ro
done
while [ "$1" != -- ]; do
	bind "$disk$1" "$rootfs$2" "$3"
	shift 3
done
shift
exec setpriv --no-new-privs --inh-caps=-all --bounding-set="$capabilities" "$@"
