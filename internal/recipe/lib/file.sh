# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# The kind file. Owners are numbers from here on, and an empty owner, group or mode means "as it is".

# usage: want_file PATH OWNER GROUP MODE
want_file() {
	path=$1 want_uid='' want_gid='' want_mode=${4:+$((0$4))}
	if [ -n "$2" ]; then
		if find_user "$2"; then
			want_uid=$user_uid want_gid=$user_gid
		else
			case $2 in *[!0-9]*) need_user "$2" ;; esac
			want_uid=$2 want_gid=$2
		fi
	fi
	if [ -n "$3" ]; then
		if find_group "$3"; then
			want_gid=$group_gid
		else
			case $3 in *[!0-9]*) die "there is no group $3: list it in the groups of an earlier user step" ;; esac
			want_gid=$3
		fi
	fi
}

# Fills in what was left open from the path as it is, and says whether all is as wanted. Takes options for stat.
has_attributes() {
	attributes=$(stat "$@" -c '%u %g %a' "$path") || exit
	# shellcheck disable=SC2086 # three numbers
	set -- $attributes
	old_mode=$((0$3))
	[ "${want_uid:=$1} ${want_gid:=$2} ${want_mode:=$old_mode}" = "$1 $2 $old_mode" ]
}

# usage: set_attributes PATH OLD_MODE. On the way, nobody gets more than both modes allow.
set_attributes() {
	[ $(($2 & want_mode)) -eq "$2" ] || set_mode "$1" $(($2 & want_mode))
	chown "${want_uid:-0}:${want_gid:-0}" "$1" || exit
	# chown clears the setuid and setgid bits.
	[ $(($2 & want_mode & 0777)) -eq "$want_mode" ] || set_mode "$1" "$want_mode"
}

set_mode() {
	# Five digits, or chmod leaves a directory's setgid bit alone.
	chmod "0$(($2 >> 9 & 7))$(($2 >> 6 & 7))$(($2 >> 3 & 7))$(($2 & 7))" "$1" || exit
}

# New parents are root's, except inside a directory of the file's owner, such as a home.
make_parents() {
	ancestor=${path%/*}
	set --
	while ! [ -e "$ancestor/" ] && [ -n "$ancestor" ]; do
		set -- "$ancestor" "$@"
		ancestor=${ancestor%/*}
	done
	[ $# -gt 0 ] || return 0
	mkdir -p "${path%/*}" || exit
	parent_owner=$(stat -c %u:%g "$ancestor/")
	[ "${want_uid:-0}" = 0 ] || [ "${parent_owner%:*}" != "$want_uid" ] || chown -h "$parent_owner" "$@" || exit
}

refuse_directory() {
	[ -L "$path" ] || ! [ -d "$path" ] || die "$path is a directory: to replace it, remove it first with state: Absent"
}

# Sets temporary to a new private file beside the path. An earlier one is left over from a power cut or a timeout.
make_temporary() {
	make_parents
	set -- "${path%/*}/.sandbar-$id".??????
	[ ! -e "$1" ] || rm -f "$@"
	temporary=$(mktemp "${path%/*}/.sandbar-$id.XXXXXX") || exit
	trap 'rm -f "$temporary"' EXIT
}

# Fills the temporary file with a command's output. A complaint waits until the file is gone: the disk may be full.
fill_temporary() {
	complaint=$("$@" 2>&1 >"$temporary") && return
	! disk_is_full || complaint="$complaint${nl}the disk is full"
	rm -f "$temporary"
	die "cannot write $path: $complaint"
}

move_into_place() {
	leave_mark
	mv -fT "$temporary" "$path" || exit
	trap - EXIT
	[ ! -e /sys/fs/selinux/enforce ] || restorecon "$path" || exit
}

# usage: file_content PATH OWNER GROUP MODE SHA256 COMMAND...
file_content() {
	want_file "$1" "$2" "$3" "$4"
	want_sum=$5
	shift 5
	refuse_directory
	if [ -f "$path" ] && ! [ -L "$path" ] && has_sum "$path"; then
		has_attributes && return
		leave_mark
		set_attributes "$path" "$old_mode"
		return
	fi
	! [ -f "$path" ] || [ -L "$path" ] || has_attributes
	make_temporary
	fill_temporary "$@"
	has_sum "$temporary" || die "the content for $path has the sha256 $actual_sum, not $want_sum"
	install_temporary
}

install_temporary() {
	: "${want_mode:=$((0644))}"
	set_attributes "$temporary" $((0600))
	sync "$temporary" || exit
	move_into_place
}

has_sum() {
	actual_sum=$(sha256sum <"$1") || exit
	actual_sum=${actual_sum%% *}
	[ "$actual_sum" = "$want_sum" ]
}

# Makes a file hold a text. Succeeds only if it had to write. usage: write_if_different PATH OWNER MODE TEXT
write_if_different() {
	read_text "$1"
	[ "$file_text" != "$4" ] || return 1
	want_file "$1" "$2" '' "$3"
	refuse_directory
	make_temporary
	fill_temporary print_text "$4"
	install_temporary
}

# Sets file_text, with no fork.
read_text() {
	file_text=''
	[ -f "$1" ] || return 0
	while IFS= read -r file_line; do file_text=$file_text$file_line$nl; done <"$1"
	file_text=$file_text$file_line
}

print_text() {
	printf '%s' "$1"
}

print_base64() {
	printf '%s\n' "$1" | base64 -d
}

print_download() {
	if command -v curl >/dev/null; then
		with_step_env curl --fail --silent --show-error --location --globoff --connect-timeout 30 --speed-time 60 "$1"
	elif command -v wget >/dev/null; then
		with_step_env wget -q -O - "$1" || die "wget could not download $1"
	else
		die 'a download needs curl or wget: add one to an earlier packages step'
	fi
}

file_directory() {
	want_file "$@"
	if [ -d "$path" ]; then
		has_attributes -L && return
		leave_mark
	else
		if [ -e "$path" ] || [ -L "$path" ]; then
			die "$path is not a directory: to replace it, remove it first with state: Absent"
		fi
		leave_mark
		make_parents
		mkdir -m 700 "$path" || exit
		: "${want_mode:=$((0755))}"
		old_mode=$((0700))
	fi
	set_attributes "$path" "$old_mode"
}

# usage: file_link PATH OWNER GROUP MODE TARGET
file_link() {
	want_file "$@"
	refuse_directory
	if [ -L "$path" ]; then
		has_attributes && [ "$(readlink "$path" && echo .)" = "$5$nl." ] && return
	fi
	make_temporary
	ln -sfT -- "$5" "$temporary" && chown -h "${want_uid:-0}:${want_gid:-0}" "$temporary" || exit
	move_into_place
}

file_absent() {
	[ "$1" != / ] || die 'the root directory cannot be removed'
	[ -e "$1" ] || [ -L "$1" ] || return 0
	leave_mark
	rm -rf "$1"
}

is_empty_directory() {
	[ -d "$1" ] || return
	for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
		[ "$entry" = "$1/lost+found" ] || { ! [ -e "$entry" ] && ! [ -L "$entry" ]; } || return
	done
}
