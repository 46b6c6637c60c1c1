# shellcheck shell=bash
# The default shell: `bash -e`, which also stops when an earlier command of a pipe fails.
#
# `pipefail` is no use here. Under it, `big | grep -q x || other` takes the other branch in silence
# when `big` fails or gets SIGPIPE. So a failure never changes an exit status that the script could
# act on. It stops the whole script, from any depth, and leaves a report that strict.rs reads.
#
# This must keep working in bash 3.2, which macOS has. What runs before each command uses no `=~`,
# which would change the script's BASH_REMATCH.

_apx_script=$APX_INTERNAL_SCRIPT
_apx_report=$APX_INTERNAL_REPORT
unset APX_INTERNAL_SCRIPT APX_INTERNAL_REPORT APX_INTERNAL_PRELUDE
# Bash would drop what a script assigns to this name.
unset GROUPS

# Bash's number for the script's first line, and for the line of the latest command.
_apx_first_line=1
_apx_line=1
# The latest commands, newest first.
_apx_recent=('' '' '' '' '' '' '' '')
# How deep in subshells this process is. An old bash lowers BASH_SUBSHELL before a trap on EXIT.
_apx_depth=0
# Set once the script's `exit` has begun. Whatever runs then is its trap on EXIT.
_apx_is_exiting=
# The line of the command whose `$(...)` this subshell is, if that command drops its status.
_apx_dropping_line=
# Why the script stops: the exit status, and a word that strict.rs knows, or `reported`.
_apx_status=0
_apx_cause=
# Set while -e is off for one command that SIGPIPE ended.
_apx_restores_errexit=

# Bash turns -e off within $(...), unless it has this option, which came with 4.4.
_apx_is_old_bash=
shopt -s inherit_errexit 2>/dev/null || _apx_is_old_bash=yes

# Says whether a pipe's writer has failed. $1 is its status, and $2 its command.
_apx_writer_failed() {
  if (($1 == 0 || $1 == 141)); then
    return 1
  fi
  # curl ignores SIGPIPE, and exits with 23 when its reader has gone. If it writes a file, 23 may
  # mean a full disk.
  local is_curl='(^|[ /])curl ' writes_a_file=' (-[a-zA-Z]*[oO]|--output|--remote-name)'
  if (($1 == 23)) && [[ $2 =~ $is_curl && ! $2 =~ $writes_a_file ]]; then
    return 1
  fi
}

# Runs before a subshell's first command.
_apx_enter_subshell() {
  _apx_dropping_line=
  local command=${_apx_recent[0]}
  # An assignment has the status of its `$(...)`, and so has a command that is nothing else.
  if [[ $command == ?*\$\(* || $command == ?*\`*\`* ]] && [[ ${command%% *} != *=* ]]; then
    _apx_dropping_line=$((_apx_line - _apx_first_line + 1))
  fi
  # This also gives the subshell's last pipe a command to be checked before.
  trap '{ _apx_leave_subshell "$?"; } 2>/dev/null' EXIT
}

# Within a condition, as in `[ "$(look-up)" = x ] || exit 100`, a failure stops nothing. It is noted,
# since a `confirm` must not say "not there" because its look-up failed.
_apx_leave_subshell() {
  if [[ -n $_apx_dropping_line ]] && (($1 != 0 && $1 != 141)); then
    echo "$_apx_dropping_line" >|"$_apx_report.dropped"
  fi
}

# Runs before each command, and so after each pipe. Fails if the script must stop.
# Its arguments are the line, the statuses of the last pipe, and $_, which is kept by coming last.
_apx_before_command() {
  local line=$1
  shift
  if [[ -n $_apx_restores_errexit && $- != *e* ]]; then
    _apx_restores_errexit=
    set -e
  fi
  if ((BASH_SUBSHELL > _apx_depth)); then
    _apx_depth=$BASH_SUBSHELL
    _apx_enter_subshell
  fi
  if [[ -e $_apx_report ]]; then
    _apx_cause=reported
    return 1
  fi
  if [[ $- == *e* || (-n $_apx_is_old_bash && $_apx_depth != 0) ]]; then
    while (($# > 2)); do
      if _apx_writer_failed "$1" "${_apx_recent[$# - 2]-}"; then
        _apx_status=$1
        _apx_cause=pipe
        return 1
      fi
      shift
    done
  fi
  # These functions, and a file that the script has sourced, count lines of their own.
  if [[ ${FUNCNAME[1]-} != _apx_* && $BASH_COMMAND != _apx_* && ! -f ${BASH_SOURCE[1]-} ]]; then
    _apx_line=$line
  fi
  if [[ $_apx_depth == 0 && ${BASH_COMMAND%% *} == exit ]]; then
    _apx_is_exiting=yes
  fi
  _apx_recent=("$BASH_COMMAND" "${_apx_recent[@]:0:7}")
}

# Runs when a command has failed outside any condition. Fails if -e must spare that command.
_apx_after_failure() {
  if [[ $- != *e* ]]; then
    return 0
  fi
  # In `{ cat big; touch done; } | head`, SIGPIPE ends only `cat`.
  if (($1 == 141 && _apx_depth > 0)); then
    _apx_restores_errexit=yes
    return 1
  fi
  _apx_status=$1
  if ((_apx_depth > 0)); then
    _apx_cause='subshell'
  elif [[ ${_apx_script//[[:space:]]/} == *"${BASH_COMMAND//[[:space:]]/}" ]]; then
    _apx_cause='last-command'
  else
    _apx_cause='command'
  fi
  _apx_stop
}

# After an error such as `$((08))`, bash gives up the whole command that it is in, and goes on with
# the next, even under -e. The script is one command, and this is the next.
_apx_after_bad_expansion() {
  _apx_status=1
  _apx_cause='expansion'
  _apx_stop
}

_apx_stop() {
  trap - DEBUG ERR RETURN
  set +e
  if [[ $_apx_cause == reported ]]; then
    _apx_stop_as_reported
    return
  fi
  if [[ -n $_apx_is_exiting && $_apx_depth == 0 && $_apx_cause != pipe ]]; then
    _apx_cause='trap'
  fi
  echo "$_apx_status $_apx_cause $((_apx_line - _apx_first_line + 1)) ${_apx_recent[0]}" >"$_apx_report"
  # A subshell cannot stop its parents by exiting: `rm -r "$(failed)/x"` would still run. Of the
  # signals that end a shell, scripts trap this one least, and bash ends by it without a word.
  if ((_apx_depth > 0)); then
    kill -PIPE 0
  fi
  exit "$_apx_status"
}

# A subshell has failed, and its signal has sent the script to its own trap on EXIT. There $? is
# still 0, so the trap is run from here, with the status of the failure.
_apx_stop_as_reported() {
  read -r _apx_status _ <"$_apx_report"
  if ((_apx_depth == 0)); then
    # An old bash does not tell the trap to a subshell, so the trap goes on as it is.
    if [[ -n $_apx_is_old_bash ]]; then
      return
    fi
    local -a _apx_trap
    eval "_apx_trap=($(trap -p EXIT))"
    trap - EXIT
    (exit "$_apx_status")
    eval "${_apx_trap[2]-}"
  fi
  exit "$_apx_status"
}

# Bash's own message quotes what strict.rs has put around the script, so this one follows it.
_apx_after_bad_syntax() {
  trap - DEBUG ERR RETURN EXIT
  bash -n -c "$_apx_script" || true
  echo 'nothing was run: the syntax is wrong, or a here-document lacks its last line' >&2
  exit 2
}

# The script removes this trap as it begins.
trap _apx_after_bad_syntax EXIT
set -eET

trap '_apx_after_failure "$?" || set +e' ERR
trap '{ :; } 2>/dev/null' RETURN
