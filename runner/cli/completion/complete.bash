# Tab completion of `opencl-runner` and `python -m runner` in bash.

# Bash passes the program as $1, and as $2 the part of the word that it will replace.
_opencl_runner() {
    local line=${COMP_LINE:0:COMP_POINT} program=("${1:-${COMP_WORDS[0]}}") reply
    local module='^[^ ]+( +-[A-Za-z]+)* +-m *runner +'
    if [[ ${program[0]##*/} == python* ]]; then
        if ! [[ $line =~ $module ]]; then
            # Any other Python command keeps the completion that it had.
            local earlier=_opencl_runner_earlier_${program[0]##*/} function=' -F ([^ ]+)'
            [[ ${!earlier-} =~ $function ]] || return 0
            "${BASH_REMATCH[1]}" "$@"
            return
        fi
        program+=(-m runner)
    fi
    COMPREPLY=()
    while IFS= read -r reply; do
        COMPREPLY+=("$reply")
    done < <(COMP_LINE=$line COMP_WORD=${2-${COMP_WORDS[COMP_CWORD]}} \
        "${program[0]/#\~/$HOME}" "${program[@]:1}" -sc query=bash 2>/dev/null)
    compopt +o default +o bashdefault +o filenames +o plusdirs 2>/dev/null
    # No space follows a key or a folder. None follows a value either, because a comma may.
    if [[ ${COMPREPLY[0]-} == *[=./] || ${line##* } == *=* ]]; then
        compopt -o nospace 2>/dev/null
    fi
    return 0
}

_opencl_runner_install() {
    local name spec
    for name in python python3; do
        # The package bash-completion loads a program's completion at the first Tab. Load it now,
        # or it would replace ours then.
        if ! complete -p $name &>/dev/null && declare -F _completion_loader >/dev/null; then
            _completion_loader $name || true
        fi
    done
    for name in python python3; do
        spec=$(complete -p $name 2>/dev/null) || spec=
        [[ $spec == *" -F _opencl_runner "* ]] && continue
        printf -v "_opencl_runner_earlier_$name" %s "$spec"
        spec=${spec:-complete -o default -o bashdefault $name}
        eval "${spec% *} -F _opencl_runner $name"
    done
    complete -F _opencl_runner opencl-runner
}

_opencl_runner_uninstall() {
    local name earlier
    for name in opencl-runner python python3; do
        [[ $(complete -p $name 2>/dev/null) == *" -F _opencl_runner "* ]] || continue
        complete -r $name
        earlier=_opencl_runner_earlier_${name//-/_}
        eval "${!earlier-}"
        unset "$earlier"
    done
    unset -f _opencl_runner _opencl_runner_install _opencl_runner_uninstall
}
