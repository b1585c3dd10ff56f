# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# When a later delivery ends the try that an earlier one is running.

await_earlier_runner() {
	end_outdated_try 9>&- &
	watcher=$!
	flock 9 || exit
	{ kill -s KILL "$watcher" && wait "$watcher"; } 2>/dev/null
}

end_outdated_try() {
	read_clock
	due=$((now + 30000))
	while sleep 1 && is_latest; do
		read_clock
		[ "$now" -ge "$due" ] || continue
		read_journal
		if try_is_outdated && is_alive "$journal_pid" "$journal_pid_start" && ! try_holds_package_lock; then
			# A runner of any release then ends its try, with all that it started.
			kill -s TERM "$journal_pid"
		fi
	done
}

try_is_outdated() {
	[ -z "$ends_running_try" ] || return 0
	[ "$journal_position" -gt 0 ] || return 1
	if [ -s "$run_dir/step" ]; then
		read -r running <"$run_dir/step"
	else # the first release notes no definition, so only a step that was dropped can be told
		# shellcheck disable=SC2086 # a list of ids
		set -- $journal_ids
		eval "running=\${$journal_position}:"
	fi
	case $definitions in *" $running"*) return 1 ;; esac
}

try_holds_package_lock() {
	read -r try_pid _ try_token <"$run_dir/try" || return
	tree=" $try_pid "
	find_process_tree "$try_token"
	# shellcheck disable=SC2010 # it is where the links lead that counts
	for pid in $living; do ls -l "/proc/$pid/fd"; done 2>/dev/null |
		grep -qE '/(dpkg/lock(-frontend)?|apt/(lists|archives)/lock|\.rpm\.lock|zypp\.pid|apk/db/lock)$'
}
