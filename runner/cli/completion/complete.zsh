# Tab completion of `opencl-runner` and `python -m runner` in zsh.

typeset -gA _opencl_runner_earlier

_opencl_runner() {
    local name=${${(Q)words[1]}:t} line="${words[1,CURRENT-1]} "
    local -a program=(${${(Q)words[1]}/#\~/$HOME}) found unfinished
    if [[ $name == python* ]]; then
        if ! [[ $line =~ '^[^ ]+( +-[A-Za-z]+)* +-m *runner +' ]]; then
            # Any other Python command keeps the completion that it had.
            eval ${_opencl_runner_earlier[$name]:-_python}
            return
        fi
        program+=(-m runner)
    fi
    line+=$QIPREFIX${compstate[quote]}$PREFIX
    found=(${(f)"$(COMP_LINE=$line $program -sc query=zsh 2>/dev/null)"})
    # Show only the part after the last `=` or comma. No space follows it, because a comma may.
    if compset -P '*[=,]'; then
        compadd -S '' -- ${found#${(Q)IPREFIX}}
    else
        unfinished=(${(M)found:#*[=./]})
        compadd -S '' -a unfinished
        compadd -- ${found:|unfinished}
    fi
    (( compstate[nmatches] ))
}

_opencl_runner_install() {
    local name
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
    for name in python python3; do
        [[ ${_comps[$name]-} == _opencl_runner ]] || _opencl_runner_earlier[$name]=${_comps[$name]-}
    done
    compdef _opencl_runner opencl-runner python python3
}

_opencl_runner_uninstall() {
    local name
    for name in opencl-runner python python3; do
        [[ ${_comps[$name]-} == _opencl_runner ]] || continue
        compdef -d $name
        [[ -z ${_opencl_runner_earlier[$name]-} ]] || _comps[$name]=$_opencl_runner_earlier[$name]
    done
    unset _opencl_runner_earlier
    unfunction _opencl_runner _opencl_runner_install _opencl_runner_uninstall
}
