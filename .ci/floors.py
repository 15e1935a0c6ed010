"""Print, for pip, the lowest version that pyproject.toml allows of each dependency and of the extras named."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    # PyPI's old builds of torch bring several GB of CUDA.
    if requirement.startswith(("torch", project["name"])):
        continue
    floor = re.fullmatch(r"([^<>=]+)>=([^,]+)(?:,<.*)?", requirement)
    if floor is None:
        sys.exit(f"Each dependency needs a lowest version, as in 'name>=1.2'; got {requirement!r}.")
    print(f"{floor[1]}=={floor[2]}")
