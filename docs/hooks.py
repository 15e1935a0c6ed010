"""MkDocs loads hooks by path, from outside any package; this lets it find those in validation/docs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from validation.docs.site import *  # noqa: F403
