"""`python -m cudashim.run [settings] (script | -m module | -c code | -) [args]`"""

import sys

from ._cli.run import main

__all__: list[str] = []

if __name__ == "__main__":
    main(sys.argv[1:])
