"""The entry point of the `cambrian-p` command.

It stands outside the package so that it runs first. While it is loaded, `import cambrian_p` does not spend seconds on
importing transformers to register the Auto classes; the commands that load a model do that themselves.
"""

from cambrian_p.cli import main as main
