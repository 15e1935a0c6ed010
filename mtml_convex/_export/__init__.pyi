from .read import read_solution as read_solution
from .solution import Solution as Solution
from .write import Export as Export
from .write import export as export
