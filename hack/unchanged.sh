#!/bin/bash
# Runs a command, and fails if it changed any file in the directories.
# usage: unchanged.sh 'DIRECTORY...' COMMAND...
set -euo pipefail
read -ra directories <<<"$1"
shift
sums() { find "${directories[@]}" -type f -exec sha256sum {} + | sort -k2; }
before=$(sums)
"$@"
if ! diff <(echo "$before") <(sums); then
	echo "These files were out of date, and are current now. Commit them." >&2
	exit 1
fi
