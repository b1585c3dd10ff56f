# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# The host name, the names of dependencies, and SSH keys. A key's id is the key itself, and KEYS are lines of "ID LINE".

set_hostname() {
	read -r current_hostname </proc/sys/kernel/hostname
	cloud_config=/etc/cloud/cloud.cfg.d/99-sandbar-hostname.cfg noted_hostname=''
	[ ! -f "$state_dir/hostname" ] || read -r noted_hostname <"$state_dir/hostname"
	[ "$current_hostname $noted_hostname" != "$1 $1" ] || return 0
	# At each boot cloud-init would put back the name in its meta-data, in /etc/hosts too.
	if [ -d "${cloud_config%/*}" ]; then
		printf 'preserve_hostname: true\nhostname: "%s"\nfqdn: "%s"\n' "$1" "$1" >"$cloud_config" || exit
	fi
	echo "$1" >/etc/hostname && printf '\n127.0.1.1 %s\n' "$1" >>/etc/hosts && hostname "$1" &&
		echo "$1" >"$state_dir/hostname" || exit
}

# usage: set_hosts ['ADDRESS NAME']...
# With manage_etc_hosts, cloud-init writes /etc/hosts from its template at each boot.
set_hosts() {
	for hosts_file in /etc/hosts /etc/cloud/templates/hosts.*.tmpl; do
		[ -f "$hosts_file" ] || [ "$hosts_file" = /etc/hosts ] || continue
		hosts=$(
			[ ! -f "$hosts_file" ] || awk '!/ # Sandbar: dependsOn$/' "$hosts_file"
			[ $# -eq 0 ] || printf '%s # Sandbar: dependsOn\n' "$@"
		)
		write_if_different "$hosts_file" root 644 "$hosts$nl" || :
	done
}

default_user_keys() {
	[ -n "$1" ] || [ -s "$state_dir/keys" ] || return 0
	default_user=$(print_default_user)
	if find_user "${default_user:=root}"; then
		converge_keys "$default_user" "$state_dir/keys" "$default_key_ids" "$1"
	elif [ -n "$1" ]; then
		die "sshAuthorizedKeys are for the default user, $default_user, who does not exist:" \
			'add "default" to the users in userData, or give the keys in a user step'
	fi
	# cloud-init gives the first keys to root as well.
	converge_keys root "$state_dir/keys" "$default_key_ids" ''
	note_keys "$state_dir/keys" "$default_key_ids"
}

# The last name that cloud-init's configuration gives. Asking cloud-init itself would take seconds.
print_default_user() {
	set --
	for config in /etc/cloud/cloud.cfg /etc/cloud/cloud.cfg.d/*.cfg /var/lib/cloud/instance/cloud-config.txt; do
		[ ! -f "$config" ] || set -- "$@" "$config"
	done
	awk '
		/^ *(#|$)/ { next }
		{ indent = match($0, /[^ ]/) }
		indent <= block { block = 0 }
		/^ +default_user:/ || /^user:/ { block = indent }
		/^user: *[^ {]/ || block && $1 == "name:" { name = $2 }
		END { gsub(/[^-.A-Za-z0-9_]/, "", name); print name }' "$@" /dev/null
}

# usage: converge_keys USER ID_FILE GRANTED_IDS KEYS
# Adds the keys, and removes those in ID_FILE that are no longer granted. Other lines stay as they are.
converge_keys() {
	need_user "$1"
	keys_file=$user_home/.ssh/authorized_keys unwanted='' old_keys='' new_keys=''
	if [ -f "$2" ]; then
		while read -r key_id; do
			case $nl$3 in *"$nl$key_id$nl"*) ;; *) unwanted="$unwanted$key_id$nl" ;; esac
		done <"$2"
	fi
	[ -n "$unwanted$4" ] || return 0
	if [ -f "$keys_file" ]; then
		while IFS= read -r line || [ -n "$line" ]; do
			old_keys=$old_keys$line$nl
			if holds_key "$line" "$unwanted$4"; then
				case $nl$4 in *"$nl$key_id $line$nl"*) ;; *) continue ;; esac
			fi
			new_keys=$new_keys$line$nl
		done <"$keys_file"
	fi
	rest=$4
	while [ -n "$rest" ]; do
		line=${rest%%"$nl"*} rest=${rest#*"$nl"}
		case $nl$new_keys in *"$nl${line#* }$nl"*) ;; *) new_keys=$new_keys${line#* }$nl ;; esac
	done
	[ "$new_keys" != "$old_keys" ] || return 0
	printf %s "$3" >>"$2" || exit
	write_keys "$1"
}

# Whether a line holds one of the keys whose ids start the lines of a list. Sets key_id.
holds_key() {
	rest=$2
	while [ -n "$rest" ]; do
		key_id=${rest%%[ "$nl"]*} rest=${rest#*"$nl"}
		case "$1 " in *[[:space:]]"$key_id"[[:space:]]*) return 0 ;; esac
	done
	return 1
}

write_keys() {
	# Root would otherwise read and write wherever the user points it.
	if [ -L "$keys_file" ] || [ -L "${keys_file%/*}" ]; then die "$keys_file is behind a symbolic link: make it a plain file"; fi
	[ -d "${keys_file%/*}" ] || file_directory "${keys_file%/*}" "$1" '' 700
	write_if_different "$keys_file" "$1" 600 "$new_keys" || :
}

# usage: note_keys ID_FILE GRANTED_IDS
note_keys() {
	[ -z "$2" ] && ! [ -s "$1" ] || printf %s "$2" >"$1"
}
