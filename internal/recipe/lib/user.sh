# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# The kind user. Accounts are those of /etc/passwd and /etc/group.

find_user() {
	while IFS=: read -r user_name _ user_uid user_gid _ user_home user_shell; do
		[ "$user_name" != "$1" ] || return 0
	done </etc/passwd
	return 1
}

need_user() {
	find_user "$1" || die "there is no user $1: add a user step before this one"
}

find_group() {
	while IFS=: read -r group_name _ group_gid group_members; do
		[ "$group_name" != "$1" ] || return 0
	done </etc/group
	return 1
}

has_shadow_tools() {
	command -v useradd >/dev/null
}

# usage: user_account NAME UID HOME SHELL SYSTEM
user_account() {
	account=$1 uid=$2 home=$3 shell=$4 system=$5
	[ -z "$shell" ] || [ -x "$shell" ] || die "the shell $shell is not installed: add it to an earlier packages step"
	if find_user "$account"; then change_account; else create_account; fi
}

create_account() {
	: "${home:=/home/$account}"
	[ -n "$shell" ] || choose_shell
	leave_mark
	home_existed=''
	[ ! -d "$home" ] || home_existed=yes
	mkdir -p "${home%/*}/" || exit
	# The password is *, not !: both match nothing, but sshd without PAM refuses keys for the second.
	if has_shadow_tools; then
		if find_group "$account"; then set -- -g "$account"; else set -- -U; fi
		useradd "$@" -m -d "$home" -s "$shell" -p '*' ${uid:+-u "$uid"} ${system:+-r} "$account" || exit
	else
		find_group "$account" || addgroup ${system:+-S} "$account" || exit
		adduser -D -G "$account" -h "$home" -s "$shell" ${uid:+-u "$uid"} ${system:+-S} "$account" || exit
		echo "$account:*" | chpasswd -e || exit
	fi
	[ -z "$home_existed" ] || adopt_home
	# The boot script knows the volumes, and gives those inside a home to its user.
	[ ! -f /run/sandbar/boothook ] || sh /run/sandbar/boothook homes || exit
}

# A home that a volume or an earlier step has made is root's, and useradd leaves it so. The system's own directories,
# which may serve as homes too, must stay root's.
adopt_home() {
	[ "$(stat -c %u "$home/")" = 0 ] || return 0
	case $home in
	/home/*) ;;
	*) is_empty_directory "$home" && grep -qF " $home " /proc/mounts || return 0 ;;
	esac
	need_user "$account"
	for entry in /etc/skel/* /etc/skel/.[!.]*; do
		copy=$home/${entry##*/}
		if [ -e "$entry" ] && ! [ -e "$copy" ] && ! [ -L "$copy" ]; then
			cp -RP "$entry" "$copy" && chown -hR "$user_uid:$user_gid" "$copy" || exit
		fi
	done
	chown "$user_uid:$user_gid" "$home" || exit
}

change_account() {
	set --
	[ "${uid:-$user_uid}" = "$user_uid" ] || set -- "$@" -u "$uid"
	[ "${shell:-$user_shell}" = "$user_shell" ] || set -- "$@" -s "$shell"
	if [ "${home:-$user_home}" != "$user_home" ]; then
		set -- "$@" -d "$home"
		[ -e "$home" ] || set -- "$@" -m
	fi
	[ $# -gt 0 ] || return 0
	has_shadow_tools || die "changing the account $account needs usermod: add shadow to an earlier packages step"
	leave_mark
	[ -z "$home" ] || mkdir -p "${home%/*}/" || exit
	usermod "$@" "$account" || exit
}

# usage: user_groups NAME GROUP...
user_groups() {
	member=$1
	shift
	need_user "$member"
	for group; do
		if find_group "$group"; then
			[ "$group_gid" != "$user_gid" ] || continue
			case ,$group_members, in *",$member,"*) continue ;; esac
		fi
		leave_mark
		if has_shadow_tools; then
			{ find_group "$group" || groupadd "$group"; } && usermod -a -G "$group" "$member" || exit
		else
			{ find_group "$group" || addgroup "$group"; } && addgroup "$member" "$group" || exit
		fi
	done
}

# usage: user_sudo NAME FILE grant|keep|revoke
user_sudo() {
	case $3 in
	grant)
		command -v sudo >/dev/null || die 'sudo is not installed: add it to an earlier packages step'
		write_if_different "$2" root 440 "\"$1\" ALL=(ALL) NOPASSWD:ALL$nl" || :
		;;
	revoke) file_absent "$2" || exit ;;
	esac
}

# usage: user_keys NAME GRANTED_IDS KEYS
user_keys() {
	converge_keys "$1" "$state_dir/keys-$1" "$2" "$3"
	note_keys "$state_dir/keys-$1" "$2"
}
