"""Runs `SCRIPT ARGS` as Python would, but with the script's host functions marked.

`tuner exec` starts a script through this file if one of its own functions has a winner. The marks make such a
function ask for its block sizes.
"""

import os
import sys
from types import ModuleType

if __name__ == "__main__":
    startup = sys.modules["sitecustomize"]
    del sys.argv[0]
    script = sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(script)
    code = startup.execute_module().compile_main(startup.SETTINGS["snapshot"], script)
    main = ModuleType("__main__")
    main.__file__ = script
    sys.modules["__main__"] = main
    exec(code, vars(main))
