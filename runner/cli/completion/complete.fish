# Tab completion of `opencl-runner` and `python -m runner` in fish.

function _opencl_runner
    set -l program (commandline -opc)[1]
    string match -q 'python*' -- (basename $program); and set -a program -m runner
    env COMP_LINE=(commandline -pc | string join ' ') $program -sc query=fish 2>/dev/null
end

function _opencl_runner_is_module
    string match -qr '^\S+( +-[A-Za-z]+)* +-m *runner +' -- (commandline -pc | string trim -l)
end

# Fish adds these rules to those that it has for Python.
function _opencl_runner_install
    complete -c opencl-runner -f -a '(_opencl_runner)'
    for name in python python3
        complete -c $name -n _opencl_runner_is_module -f -a '(_opencl_runner)'
    end
end

# Fish cannot erase one such rule of Python's, so its condition is made false.
function _opencl_runner_uninstall
    complete -e -c opencl-runner
    function _opencl_runner_is_module
        false
    end
end
