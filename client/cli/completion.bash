# Completion for cupj-client and cupjd. Commands, flags and JIT options come from the programs' own help.

_cupj_first_words() {
    "$@" --help 2>/dev/null | sed -n 's/^  \([-a-z][-a-zA-Z_]*\).*/\1/p'
}

_cupj() {
    local program=$1 current=$2 previous=$3 word command='' words
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word != -- ]] || return 0
        if [[ -z $command && $word != -* ]] && _cupj_first_words "$program" | grep -qxF -- "$word"; then
            command=$word
        fi
    done
    case $previous in
    --emit) words='cubin ptx ltoir relocatable fatbin' ;;
    --linker) words='nvjitlink driver' ;;
    --gpu) words='auto hold off' ;;
    -std) words='c++11 c++14 c++17 c++20' ;;
    --arch | -arch) words='native sm_75 sm_80 sm_86 sm_89 sm_90 sm_90a sm_100 sm_120' ;;
    --jit) words=$(_cupj_first_words "$program" build | grep -v '^-') ;;
    *)
        if [[ $current == -* ]]; then
            words=$(_cupj_first_words "$program" ${command:+"$command"} | grep '^-')
        elif [[ -z $command && $previous != -* ]]; then
            words=$(_cupj_first_words "$program" | grep -v '^-')
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$current")
}

complete -o default -F _cupj cupj-client cupjd
