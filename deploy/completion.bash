# shellcheck shell=bash
# Completion for kvroute and kvroute-bench. It reads their --help, so it knows what they know.
# For zsh: autoload -U bashcompinit && bashcompinit, then source this file.

_kvroute_commands() { "$@" --help 2>/dev/null | sed -n '/^subcommands:/I,$ s/^  \([a-z][a-z-]*\).*/\1/p'; }

_kvroute() {
  local current=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[0]}") word words=
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if _kvroute_commands "${command[@]}" | grep -qxF -- "$word"; then command+=("$word"); fi
  done
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --strategy | --strategies) words=$("${command[0]%-bench}" plugin list 2>/dev/null | sed -n 's/^\([^ :]*\):.*/\1/p') ;;
    --lang) words="lua c cpp rust" ;;
    --kind) words="filter score strategy" ;;
    --log-level) words="debug info warn error off" ;;
    --log-format) words="text json" ;;
    --workload) words="chat agents hot_prefix rag demo" ;;
    *)
      if [[ $current == -* ]]; then
        words=$("${command[@]}" --help 2>/dev/null | grep -oE '^ +(-[a-z], *)?--[a-z-]+' | grep -oE -- '--[a-z-]+')
      else
        words=$(_kvroute_commands "${command[@]}")
      fi
      ;;
  esac
  # shellcheck disable=SC2207
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}

complete -o default -F _kvroute kvroute kvroute-bench
