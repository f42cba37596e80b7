"""CPython's recursive-descent parser, on the top level of its own library."""

import ast
import pathlib
import sysconfig

library = pathlib.Path(sysconfig.get_path("stdlib"))
print(sum(len(ast.parse(module.read_bytes()).body) for module in sorted(library.glob("*.py"))))
