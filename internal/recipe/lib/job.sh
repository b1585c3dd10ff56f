# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# A job. It has the steps of a recipe, and a journal and a memory of its own that last for one attempt. The renderer
# adds describe_job.

job_main() {
	set_constants
	describe_delivery
	describe_job
	keep_state_in /run/sandbar/job /run/sandbar/job
	uses_protocol='' disk_dir=/var/lib resumed='' journal_starts=0 latest_mark=0 m_clock=0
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
	--runner-stopped) ! is_latest || end_stray_try ;;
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
	(umask 0 && : >"$output_file") && replace_journal || exit
	count_memory_kills

	result=succeeded
	set_deadline "$job_limit"
	if ! perform_job_steps 2 1 "$last_job_step"; then
		result=failed
		! is_past_deadline || { result=timeout && add_record timeout; }
	fi
	run_env="${run_env}export SANDBAR_JOB_RESULT=$result$nl"
	set_deadline "$finally_limit"
	while [ $((last_job_step += 1)) -le "$step_count" ]; do
		perform_job_steps 3 "$last_job_step" "$last_job_step" || result=failed
	done
	if [ "$result" = succeeded ]; then add_record 'finished ready'; else add_record 'finished failed'; fi
	clean_up
}

# usage: set_deadline MILLISECONDS, which are 0 for none
set_deadline() {
	read_clock
	deadline='' deadline_text=$job_limit_text
	[ "$1" = "$job_limit" ] || deadline_text=10m
	[ "$1" -eq 0 ] || deadline=$((now + $1))
}

# usage: perform_job_steps RUN FIRST_STEP LAST_STEP
# A failure ends only the subshell. One that came from a shutdown or a later attempt leaves the job without an end.
perform_job_steps() {
	(
		run_index=$1 position=$(($2 - 1)) last_position=$3 try_count=$(($2 * 1000)) problem=''
		open_memory
		trap 'case $problem in "failed with exit code"*) ;; *) status=0 ;; esac; echo "exit $status" >>"$journal"' EXIT
		while [ "$position" -lt "$last_position" ]; do
			is_alive $$ "$runner_start" || exit
			perform_step $((position + 1))
			note_mark
		done
		trap - EXIT
	) && return
	end_stray_try
	is_latest && ! is_shutting_down || exit
	return 1
}
