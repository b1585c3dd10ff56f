# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared between the files; a test checks a whole script
# The kind service, for systemd and OpenRC.

# usage: define_service NAME QUOTED_COMMAND [QUOTED_DIRECTORY]
# The command and its environment go in a private script, where no unit file's escaping applies.
define_service() {
	choose_shell
	program=/etc/sandbar/services/$1 signature='# Written by a Sandbar service step.'
	prologue="export PATH=$PATH HOME=/root LANG=C.UTF-8$nl" unit_user='' launcher=/bin/sh launcher_args=''
	[ -z "$run_as" ] || use_service_user
	if [ -n "$working_dir" ]; then
		[ -d "$working_dir" ] || die "there is no directory $working_dir: make it in an earlier step, or change workingDir"
		prologue="${prologue}cd $3 || exit$nl"
	fi
	if [ -d /run/systemd/system ]; then
		definition=/etc/systemd/system/$1.service definition_mode=644
		text="$signature
[Unit]
Description=$1
After=network.target cloud-config.target
StartLimitIntervalSec=0
[Service]
${unit_user}ExecStart=/bin/sh $program
Restart=on-failure
RestartSec=2
[Install]
WantedBy=multi-user.target$nl"
	else
		definition=/etc/init.d/$1 definition_mode=755
		text="#!/sbin/openrc-run
$signature
supervisor=supervise-daemon
command=$launcher
command_args=$launcher_args$program
respawn_delay=2
respawn_max=0
output_log=$log_dir/service-$1.log
error_log=$log_dir/service-$1.log
depend() { after net cloud-init; }
stop_pre() { group=\$(service_get_value child_pid) || :; }
stop_post() { [ -z \"\$group\" ] || kill -s TERM -- \"-\$group\" 2>/dev/null || :; }$nl"
	fi
	need_service_manager
	read_text "$definition"
	case $file_text in
	'' | *"$signature"*) ;;
	*) die "$definition exists, and no service step wrote it: remove command, or choose another name" ;;
	esac
	! write_if_different "$program" "${run_as:-root}" 600 "$prologue$run_env${step_env}exec $shell -c $2$nl" || triggered=yes
	! write_if_different "$definition" root "$definition_mode" "$text" || triggered=yes
	for former in "/etc/sandbar/services/$1" "/etc/sandbar/services/$1"+*; do
		[ "$former" = "$program" ] || ! [ -e "$former" ] || rm -f "$former" || exit
	done
}

# Each user has a program of its own, so that no service ever runs what another user could have edited.
use_service_user() {
	need_user "$run_as"
	program=$program+$run_as unit_user="User=$run_as$nl"
	# OpenRC's own command_user could not open the log. Both of these set HOME, as systemd does.
	launcher=$(command -v runuser || command -v su) launcher_args="'-s /bin/sh -- $run_as '"
	# A new uid must give the file a new owner, and a new home needs a restart.
	prologue="# $user_uid:$user_gid:$user_home
export PATH=$PATH USER=$run_as LOGNAME=$run_as LANG=C.UTF-8
cd 2>/dev/null || cd /$nl"
}

need_service_manager() {
	[ -d /run/systemd/system ] || [ -d /run/openrc ] || die 'this guest runs neither systemd nor OpenRC'
}

# usage: converge_service NAME STARTED ENABLED
converge_service() {
	need_service_manager
	service=$1 started=$2 enabled=$3
	if [ -d /run/systemd/system ]; then systemd_service; else openrc_service; fi
}

systemd_service() {
	read_unit
	# systemd remembers that a unit was missing for as long as another refers to it.
	if [ "$unit_NeedDaemonReload" = yes ] || [ "$unit_LoadState" = not-found ]; then
		[ -n "$started$enabled" ] || [ "$unit_LoadState" != not-found ] || return 0
		systemctl daemon-reload || exit
		read_unit
	fi
	[ "$unit_LoadState" != not-found ] || die "there is no service $service: install it in an earlier step, or give a command"
	[ "$unit_UnitFileState" != generated ] || unit_UnitFileState=$(systemctl is-enabled "$unit_Id" 2>/dev/null)
	case $enabled:$unit_UnitFileState in
	yes:disabled | yes:enabled-runtime | yes:masked) leave_mark && systemctl enable "$unit_Id" || exit ;;
	:enabled) leave_mark && systemctl disable "$unit_Id" || exit ;;
	esac
	case $started:$unit_ActiveState:$triggered in
	:inactive:* | :failed:* | yes:active: | yes:reloading:) ;;
	:*) leave_mark && systemctl stop "$unit_Id" ;;
	*) leave_mark && restart_unit ;;
	esac
}

# Sets unit_PROPERTY.
read_unit() {
	properties=$(systemctl show -p Id,LoadState,ActiveState,UnitFileState,NeedDaemonReload,Type,InvocationID "$service") || exit
	for property in $properties; do
		eval "unit_${property%%=*}=\${property#*=}"
	done
}

restart_unit() {
	[ "$unit_ActiveState" != failed ] || systemctl reset-failed "$unit_Id"
	# systemctl succeeds for a unit that systemd passed over, and systemd forgets that unless something, here a scope,
	# refers to the unit.
	# shellcheck disable=SC2016 # expanded by the inner shell
	if condition=$(UNIT=$unit_Id systemd-run --quiet --scope -p "After=$unit_Id" sh -c \
		'systemctl restart "$UNIT" && systemctl show -p ConditionResult "$UNIT"'); then
		[ "$condition" != ConditionResult=no ] || fail_unit 'was not started, because a condition of its unit is not met'
		read_unit
		invocation=$unit_InvocationID
		case $unit_Type in
		oneshot) return 0 ;;
		simple | exec | idle)
			# Such a service counts as started before it has done anything, so see that it stays up.
			sleep 1
			read_unit
			;;
		esac
		case $unit_ActiveState:$unit_InvocationID in "active:$invocation" | "reloading:$invocation") return 0 ;; esac
	fi
	fail_unit 'did not stay up'
}

fail_unit() {
	journalctl --sync
	journalctl --quiet --no-pager --output cat --lines 8 --unit "$unit_Id"
	die "the service $service $1"
}

openrc_service() {
	if ! [ -e "/etc/init.d/$service" ]; then
		[ -n "$started$enabled" ] || return 0
		die "there is no service $service: install it in an earlier step, or give a command"
	fi
	set -- /etc/runlevels/*/"$service"
	if [ -n "$enabled" ] && ! [ -e "$1" ]; then
		leave_mark && rc-update add "$service" default || exit
	elif [ -z "$enabled" ] && [ -e "$1" ]; then
		leave_mark
		for link; do
			link=${link%/*}
			rc-update delete "$service" "${link##*/}" || exit
		done
	fi
	rc-service "$service" status >/dev/null 2>&1
	case $started:$?:$triggered in
	:3:* | yes:0:) ;;
	:*) leave_mark && rc-service "$service" stop ;;
	*) leave_mark && restart_openrc_service ;;
	esac
}

restart_openrc_service() {
	rc-service "$service" restart || exit
	sleep 1
	# A supervised service counts as started while its supervisor waits to start it again.
	child=$(cat "/run/openrc/options/$service/child_pid" 2>/dev/null)
	rc-service "$service" status && { [ -z "$child" ] || read_process "$child"; } && return
	tail -n 8 "$log_dir/service-$service.log" 2>/dev/null
	die "the service $service did not stay up"
}
