# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# The kind git. The work is in programs/checkout.sh, which runs as the step's user.

# usage: git_checkout PATH URL REF CREDENTIAL_EXPORTS
git_checkout() {
	command -v git >/dev/null || die 'git is not installed: add it to an earlier packages step'
	want_file "$1" "$run_as" '' ''
	eval "cloned_at=\${m_clone_$id:-0}"
	action=switch
	if [ "$cloned_at" -gt "$first_clock" ]; then
		# This very run began the clone in an empty directory and was interrupted, so all that is there is its own.
		leave_mark
		rm -rf "$path/.git" || exit
		file_directory "$1" "$run_as" '' ''
		action=overwrite
	elif ! [ -e "$path/.git" ]; then
		! [ -e "$path" ] || is_empty_directory "$path" ||
			die "$path is in the way: it is neither a checkout nor an empty directory"
		leave_mark "clone_$id $((m_clock + 1))"
		file_directory "$1" "$run_as" '' ''
	fi
	write_private "$scratch.checkout" "$checkout_program"
	(launch_as "$run_as" "$4" /bin/sh "$scratch.checkout" fetch "$1" "$2" "$3")
	status=$?
	[ "$status" -eq 10 ] || return "$status"
	leave_mark
	(launch_as "$run_as" "$4" /bin/sh "$scratch.checkout" "$action" "$1" "$2" "$3")
}
