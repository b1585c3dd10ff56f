# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# A job. It has the steps of a recipe, and a journal and a memory of its own that last for one attempt. The renderer
# adds describe_job.

job_main() {
	set_constants
	describe_delivery
	describe_job
	keep_state_in /run/sandbar/job /run/sandbar/job
	uses_protocol='' disk_dir=/var/lib ballast=$log_dir/job-ballast resumed='' journal_starts=0 latest_mark=0 m_clock=0
	case $* in
	--detach)
		lock_store
		(umask 077 && exec cat -- "$0" >"$stored_script.new") && mv "$stored_script.new" "$stored_script" || exit
		spawn_runner
		;;
	--runner)
		exec >>"$run_dir/runner.log" 2>&1
		register_runner
		run_job
		;;
	--runner-stopped)
		# The runner that has gone may be an earlier attempt's, and the try then belongs to this one.
		read -r _ other_pid other_start <"$run_dir/runner-$machine-$number" || exit 0
		is_alive "$other_pid" "$other_start" || end_stray_try
		;;
	esac
}

run_job() {
	cd / || exit
	exec 9>"$run_dir/run.lock" </dev/null
	# An earlier attempt gives way once its try has been ended.
	until flock -n 9; do
		is_latest || exit
		end_stray_try
		sleep 0.1
	done
	is_latest || exit
	end_stray_try
	[ -d "$work_dir" ] || mkdir -m 711 "$work_dir"
	rm -f "$memory" "$output_file"
	# An earlier attempt's output must not pass for this one's.
	for definition in $definitions; do rm -f "$log_dir/${definition%:*}".log*; done
	replace_journal || exit
	# A step that fills the disk must leave room for what finally prints.
	[ "$last_job_step" -eq "$step_count" ] || disk_is_full || head -c 1048576 /dev/urandom >"$ballast"

	result=succeeded
	set_deadline "$job_limit"
	if ! perform_job_steps 2 1 "$last_job_step"; then
		result=failed
		! grep -qx timeout "$journal" || result=timeout
	fi
	run_env="${run_env}export SANDBAR_JOB_RESULT=$result$nl"
	set_deadline "$finally_limit"
	while [ $((last_job_step += 1)) -le "$step_count" ]; do
		perform_job_steps 3 "$last_job_step" "$last_job_step" || result=failed
	done
	if [ "$result" = succeeded ]; then add_record 'finished ready'; else add_record 'finished failed'; fi
	rm -f "$ballast"
	clean_up
}

# usage: set_deadline MILLISECONDS, which are 0 for none
set_deadline() {
	read_clock
	deadline='' deadline_text=$job_limit_text
	[ "$1" = "$job_limit" ] || deadline_text=10m
	[ "$1" -eq 0 ] || deadline=$((now + $1))
}

# shellcheck disable=SC2030 # the subshell's own trap reads them
# usage: perform_job_steps RUN FIRST_STEP LAST_STEP
# A failure ends only the subshell. One that came from a shutdown or a later attempt leaves the job without an end.
perform_job_steps() {
	(
		run_index=$1 position=$(($2 - 1)) last_position=$3 try_count=$(($2 * 1000)) problem=''
		open_memory
		count_memory_kills
		trap 'print_failure_records >>"$journal"' EXIT
		while [ "$position" -lt "$last_position" ]; do
			# Any user's step may append to it, also after another has removed it.
			[ -e "$output_file" ] || (umask 0 && true >"$output_file")
			if [ -f "$output_file" ] && [ -s "$output_file" ] && [ -n "$(tail -c 1 "$output_file")" ]; then echo >>"$output_file"; fi
			perform_step $((position + 1))
			note_mark
		done
		trap - EXIT
	) && return
	ended_with=$?
	end_stray_try
	is_latest && ! is_shutting_down || exit
	[ "$ended_with" -le 128 ] || (fail_killed_steps "$1" "$2")
	return 1
}

# shellcheck disable=SC2031 # it is called in the subshell that set them
print_failure_records() {
	case $problem in 'failed with exit code'*) echo "exit $status" ;; *) echo 'exit 0' ;; esac
	case $run_index:$problem in "2:timed out after the job's"*) echo timeout ;; esac
}

# usage: fail_killed_steps RUN FIRST_STEP. It says what the subshell could not, so that finally's failure comes second.
fail_killed_steps() {
	run_index=$1 problem=''
	trap 'print_failure_records >>"$journal"' EXIT
	read_journal
	read_clock
	[ "$journal_position" -lt "$2" ] || load_step "$journal_position"
	fail_delivery "${subject:-work} was cut off, because its runner was killed"
}
