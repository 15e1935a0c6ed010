from .read import read_solution as read_solution
from .write import export as export
