#!/bin/sh
# Tells the host how far this guest has come.
set -eu
case ${1-} in
pending | running | ready | failed) ;;
*)
	echo 'usage: grain-ready-report pending|running|ready|failed [PHASE] [MESSAGE]' >&2
	exit 2
	;;
esac
dir=${GRAIN_READINESS_DIR:-/var/lib/grain/readiness}
umask 022
mkdir -p "$dir"
put() {
	if [ -n "$2" ]; then printf '%s\n' "$2" >"$dir/$1"; else rm -f "$dir/$1"; fi
}
put phase "${2-}"
put message "${3-}"
if [ "$1" = failed ]; then put error "${3-}"; else put error ''; fi
put updated_at "$(date -u +%Y-%m-%dT%H:%M:%SZ)"
# Last, so that whoever sees the state sees the rest.
put state "$1"
