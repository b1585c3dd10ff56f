#!/bin/sh
# Brings a checkout to a ref without discarding local work.
# usage: checkout.sh fetch|switch|overwrite PATH URL REF
# fetch changes no file of the checkout, and exits with 10 when there is something for switch to do.
set -eu
action=$1 path=$2 url=$3 ref=$4
cd -P "$path"
# With a damaged .git, git would otherwise work on a repository further up.
export GIT_TERMINAL_PROMPT=0 GIT_CEILING_DIRECTORIES="${PWD%/*}/"

die() {
	printf '%s\n' "$*" >&2
	exit 1
}

# The password goes from the environment to git through a pipe, for one server, and no other helper may store it.
remote_git() {
	if [ -z "${SANDBAR_GIT_ORIGIN-}" ]; then
		git "$@"
	else
		# shellcheck disable=SC2016 # expanded by the helper's shell
		git -c credential.helper= -c "credential.$SANDBAR_GIT_ORIGIN.helper="'!f() {
			printf "username=%s\npassword=%s\n" "$SANDBAR_GIT_USERNAME" "$SANDBAR_GIT_PASSWORD"; }; f' "$@"
	fi
}

commit_of() {
	git rev-parse --quiet --verify "$1^{commit}"
}

is_commit_id() {
	case $ref in *[!0-9a-fA-F]* | '') return 1 ;; esac
}

# Sets target, and branch if the ref is one.
fetch_target() {
	[ -n "$ref" ] || ref=$(remote_git ls-remote --symref origin HEAD | awk '$1 == "ref:" { print $2; exit }')
	case ${ref:=HEAD} in
	refs/heads/*) ref=${ref#refs/heads/} ;;
	refs/* | HEAD)
		remote_git fetch --quiet origin "+$ref:refs/sandbar/fetched"
		target=$(commit_of refs/sandbar/fetched)
		return
		;;
	esac
	remote_git fetch --quiet --force --prune origin
	if target=$(commit_of "refs/remotes/origin/$ref"); then
		branch=$ref
	elif is_commit_id && [ ${#ref} -ge 7 ] && target=$(commit_of "$ref"); then
		return
	elif remote_git fetch --quiet origin "+$ref:refs/sandbar/fetched"; then
		target=$(commit_of refs/sandbar/fetched)
	else
		die "the repository has no branch, tag or commit $ref"
	fi
}

fetch() {
	[ -z "$ref" ] || git check-ref-format "refs/heads/$ref" || die "$ref is not a valid ref"
	[ -e .git ] || git init --quiet
	git rev-parse --git-dir >/dev/null
	if [ "$(git config remote.origin.url)" != "$url" ]; then
		git config -- remote.origin.url "$url"
		git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
	fi
	head=$(commit_of HEAD) || head=''
	on=$(git symbolic-ref --quiet HEAD) || on=''
	[ -z "$head" ] || [ "$head$on" != "$ref" ] || exit 0
	if [ -n "$head" ] && [ -z "$(git rev-list -n 1 HEAD --not --remotes)" ]; then note_upstream; fi
	branch=''
	fetch_target
	[ "$head $on" != "$target ${branch:+refs/heads/$branch}" ] || exit 0
	[ -n "$on" ] || refuse_local_commits HEAD
	[ -z "$branch" ] || refuse_local_commits "refs/heads/$branch"
	git update-ref refs/sandbar/target "$target"
	git config sandbar.branch "$branch"
	exit 10
}

# A commit that came from the server is no local work, even after the server has dropped it.
note_upstream() {
	git update-ref "refs/sandbar/upstream/$head" "$head"
}

refuse_local_commits() {
	commit_of "$1" >/dev/null || return 0
	[ -z "$(git rev-list -n 1 "$1" --not --remotes --tags --glob=refs/sandbar "$target")" ] ||
		die "$path has commits on ${1#refs/heads/} that the server lacks: push them, or move them to another branch"
}

switch() {
	branch=$(git config sandbar.branch)
	if [ -n "$branch" ]; then set -- -B "$branch" --track "refs/remotes/origin/$branch"; else set -- --detach refs/sandbar/target; fi
	[ "$action" != overwrite ] || set -- --force "$@"
	git checkout --quiet --no-overwrite-ignore "$@" -- || die "$path was left as it is, so that no local edit is lost"
	head=$(git rev-parse HEAD)
	note_upstream
	echo "checked out $head"
}

if [ "$action" = fetch ]; then fetch; else switch; fi
