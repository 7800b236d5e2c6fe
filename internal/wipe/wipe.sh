#!/bin/sh
set -eu
cd /
# Removes the guest's copies of its userdata. Every path is relative, so that tests
# can run this under another root. It prints one line, its verdict, and no content.
# What marks the instance as provisioned stays: the instance ID, the instance link,
# the semaphores and the agent's own state.
umask 077
export LC_ALL=C

agent=var/lib/waagent
cloud=var/lib/cloud
flatcar=var/lib/coreos-cloudinit
run=run/cloud-init
ovf=$agent/ovf-env.xml
data=$run/instance-data.json
# A cloud-config that does nothing, in base64. With no customData at all, cloud-init
# would take the VM's userData in its place, or report that provisioning failed.
inert=I2Nsb3VkLWNvbmZpZwp7fQo=

verdict() {
	echo "userdata-scrubber: $1"
	exit "$2"
}

# Calls $1 for each copy that is to be removed whole.
each_copy() {
	for path in $agent/CustomData $agent/logcollector/logs.zip $flatcar/scripts run/ignition.json \
		$run/combined-cloud-config.json $run/instance-data-sensitive.json; do
		"$1" "$path"
	done
	for instance in $cloud/instances/*; do
		index=$instance/user-data.txt.i
		if [ -f "$index" ]; then
			names=$(shared_scripts "$index")
			for name in $names; do
				"$1" "$cloud/scripts/$name"
			done
		fi
		# The index goes last, so that a second run can finish what a first began.
		for name in obj.pkl user-data.txt cloud-config.txt scripts boothooks handlers \
			data/urlcache user-data.txt.i; do
			"$1" "$instance/$name"
		done
	done
}

# Lists the parts that cloud-init extracted among the image's own scripts, by the
# file names that it gave them.
shared_scripts() {
	awk '
		function end_part() {
			sub(".*[/]", "", name)
			gsub("[^-A-Za-z0-9_.()]", "", name)
			if (folder != "" && match(name, "[^.]")) printf "%s/%s\n", folder, name
			folder = name = ""
		}
		{ sub("\r$", ""); line = tolower($0) }
		line == "" { end_part() }
		match(line, "^content-type: *text/x-shellscript-per-(boot|instance|once)") {
			folder = substr(line, 1, RLENGTH)
			sub(".*shellscript-", "", folder)
		}
		match(line, "^(content-disposition:.*|[ \t]+)filename=") {
			name = substr($0, RLENGTH + 1)
			if (sub("^\"", "", name)) sub("\".*", "", name)
			else sub(";.*", "", name)
		}
	' "$1"
}

# Prints the provisioning file with the content of each CustomData element replaced.
redacted_ovf() {
	awk -v inert=$inert '
		BEGIN { RS = "<"; element = "([^ \t\r\n>:]+:)?CustomData[ \t\r\n>]" }
		inside && !match($0, "^[/]" element) { filled = 1; next }
		inside { if (filled) printf "%s", inert; inside = 0 }
		NR > 1 { printf "<" }
		NR > 1 && match($0, "^" element) && !match($0, "^[/]|^[^>]*[/]>") {
			end = index($0, ">")
			printf "%s", substr($0, 1, end)
			filled = match(substr($0, end + 1), "[^ \t\r\n]")
			inside = 1
			next
		}
		{ printf "%s", $0 }
	' $ovf
}

# Succeeds if $1 is a whole provisioning file that holds no customData but ours.
ovf_is_clean() {
	flat=$(tr -d ' \t\r\n' <"$1") || return 1
	case $flat in *Environment\>) ;; *) return 1 ;; esac
	! printf '%s\n' "$flat" | sed "s|>$inert<|><|g" |
		grep -Eq '<([A-Za-z0-9_.-]+:)?CustomData([^>]*[^/>])?>([^<]|<[^/>]|$)'
}

# Puts $1.new in the place of $1, so that a crash leaves one or the other whole.
replace() {
	sync "$1.new"
	mv -f "$1.new" "$1"
}

# Succeeds if cloud-init fetches its userdata anew at each boot, from a cloud where it can be scrubbed.
refetches() {
	id=$(cat $cloud/data/instance-id) &&
		grep -Eq '^DataSource(Ec2|GCE)' "$cloud/instances/$id/datasource"
}

# A boot after the scrub overwrites the index, so the payload's parts can no longer be told
# from other scripts. Those that cloud-init could have written stay, and count as copies.
expect_no_late_scripts() {
	for script in $cloud/scripts/per-boot/* $cloud/scripts/per-instance/* $cloud/scripts/per-once/*; do
		[ -f "$script" ] && [ "$(stat -c %a "$script")" = 700 ] || continue
		[ "$script" -ot "$cloud/instances/$id/sem/consume_data" ] || verdict scripts-remain 1
	done
}

# The sync keeps a power cut from bringing the copy back.
remove() {
	[ ! -e "$1" ] || { rm -rf "$1" && sync "$(dirname "$1")"; } || verdict copies-remain 1
}

holds_user_data() { [ -f $data ] && grep -Eq '"(userData|instance-data)": *"[^"]' $data; }
refuse_link() { [ ! -L "$1" ] || verdict unknown-layout 1; }
expect_gone() { [ ! -e "$1" ] || verdict copies-remain 1; }

# Finding nothing proves nothing where we cannot look.
[ -r var/lib ] && [ -r run ] || verdict unknown-layout 1
if [ -e $run/status.json ]; then
	# Until it has a result, cloud-init still needs its copies, and writes them again.
	[ -e $run/result.json ] || verdict busy 1
	[ -d $cloud/instances ] || verdict unknown-layout 1
fi
id=
result=wiped
if [ -f $ovf ]; then
	refuse_link $ovf
elif [ -d $cloud/instances ]; then
	refetches || verdict unknown-layout 1
elif [ -e $agent ] || [ -e etc/waagent.conf ]; then
	verdict unknown-layout 1
elif [ ! -e $flatcar ] && [ ! -e run/ignition.json ]; then
	result=no-copies
fi
each_copy refuse_link

trap 'rm -f $ovf.new $data.new' EXIT
if [ -f $ovf ]; then
	redacted_ovf >$ovf.new || verdict copies-remain 1
	ovf_is_clean $ovf.new || verdict bad-ovf 1
	replace $ovf
	sync $agent
	ovf_is_clean $ovf || verdict copies-remain 1
fi
each_copy remove

# Other programs read this file. On GCP it holds all of the VM's metadata as one string,
# and on Azure older versions of cloud-init copy the VM's userData into it.
if holds_user_data; then
	sed -e 's|\("userData": *"\)[^"]*|\1|g' -e 's|^\( *"instance-data": *"\).*"|\1"|' $data >$data.new
	chmod 644 $data.new
	replace $data
fi

each_copy expect_gone
! holds_user_data || verdict copies-remain 1
[ -z "$id" ] || expect_no_late_scripts
verdict $result 0
