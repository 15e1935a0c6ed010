"""A proof file's problem in CVXPY, written from docs/api/formats.md with no code of the package."""

import warnings

import cvxpy as cp
import numpy as np


class Oracle:
    def __init__(self, spec):
        self.X, self.d, self.tasks = np.array(spec["table"], float), int(spec["features"]), spec["tasks"]
        self.constraints = []
        self.variables = {name: self._variable(own) for name, own in spec["variables"].items()}
        self.metrics = self.each_task(self.operand(spec["metric"]))
        sums = {}
        for term in spec["terms"]:
            if any(term["weights"]) or term["kind"] == "order":
                values = getattr(self, term["kind"])(term)
                sums.setdefault(term["limit"], []).append([w * v for w, v in zip(term["weights"], values, strict=True)])
        for number, limit in enumerate(spec["limits"]):
            terms, bounds = sums.get(number, []), limit["bounds"]
            for k, bound in enumerate(bounds):
                left = cp.Constant(0) + sum(sum(own) if len(bounds) == 1 else own[k] for own in terms)
                is_upper, is_lower = limit["sense"] != ">=", limit["sense"] != "<="
                self.constraints += [left <= bound] * is_upper + [left >= bound] * is_lower
        self.objective = sum(map(sum, sums.get(None, [])))

    def optimum(self):
        """None where the solver is not sure."""
        problem = cp.Problem(cp.Minimize(self.objective), self.constraints)
        with warnings.catch_warnings(action="ignore"):
            try:
                problem.solve(cp.CLARABEL)
            except cp.SolverError:
                return None
        return problem.value if problem.status in ("optimal", "infeasible", "unbounded") else None

    def each_task(self, items):
        return items * (len(self.tasks) // len(items))

    def _variable(self, spec):
        kind = spec["kind"]
        if spec["fixed"] is not None:
            return [cp.Constant((np.array(item) + np.transpose(item)) / 2) for item in spec["fixed"]]
        items = []
        for _ in self.tasks if spec["per_task"] else [0]:
            if kind in ("free", "nonnegative"):
                items.append(cp.Variable(int(spec["size"]), nonneg=kind == "nonnegative"))
                continue
            size = int(spec["size"]) if kind == "covariance" else self.d
            items.append(item := cp.Variable((size, size), symmetric=True))
            self.constraints += [item >> 0] * (kind != "symmetric")
            if kind == "psd":
                self.constraints.append(cp.multiply(1.0 * np.not_equal.outer(*[spec["blocks"]] * 2), item) == 0)
            if kind == "covariance":
                self.constraints.append(cp.trace(item) == 1)
                if n := int(spec["sources"]):
                    self.constraints.append(item[:n, :n] == item[0, 0] * np.eye(n))
        return items

    def operand(self, parts):
        summands = []
        for part in parts:
            if part["variable"] is None:
                items = [cp.Constant(np.array(item)) for item in part["constant"]]
            elif (basis := part["basis"]) is None:
                items = self.variables[part["variable"]]
            else:
                items = [np.transpose(basis) @ cp.diag(w) @ np.array(basis) for w in self.variables[part["variable"]]]
            summands.append([part["factor"] * item for item in items])
        return [sum(own[t % len(own)] for own in summands) for t in range(max(map(len, summands)))]

    def squared(self, t, first, second):
        z = self.X[np.array(first, int)] - self.X[np.array(second, int)]
        return cp.sum(cp.multiply(z @ self.metrics[t], z), axis=1), (z * z).sum(axis=1)

    def _listed(self, task, own, shape):
        """Rows (i, j, l, margin, mass), with table rows."""
        rows, y, w = task["rows"], task["labels"], task["weights"]
        anchors, candidates, found = [*map(int, task["anchors"])], [*map(int, task["candidates"])], []
        if own["kind"] == "listed":
            found = [(*t, m, mass) for t, m, mass in zip(own["triples"], own["margins"], own["masses"], strict=True)]
        for i, j in np.array(own["targets"], int) if own["kind"] == "impostors" else ():
            pushes = [(i, j, l, 1, w[i]) for l in candidates if y[l] != y[i]]
            found += [(i, j, i, 0, w[i])] if shape == "linear" else pushes
        pairs = {(min(i, j), max(i, j)) for i in anchors for j in candidates if i != j}
        for i, j in pairs if own["kind"] == "pairs" else ():
            margin = own["similar" if y[i] == y[j] else "dissimilar"]
            is_idle = (self.X[int(rows[i])] == self.X[int(rows[j])]).all() or not w[i] * w[j]
            if margin is not None and not (own["distinct"] and is_idle):
                found.append((i, j, i, margin, w[i] * w[j]) if y[i] == y[j] else (i, i, j, margin, w[i] * w[j]))
        return np.reshape([(*(rows[int(k)] for k in one[:3]), *one[3:]) for one in found], (-1, 5))

    def comparisons(self, term):
        sets = [self._listed(task, own, term["shape"]) for task, own in zip(self.tasks, term["sets"], strict=True)]
        values, width, threshold = [], term["width"], term["threshold"]
        for t, (task, (i, j, l, margin, mass)) in enumerate(zip(self.tasks, (own.T for own in sets), strict=True)):
            if not len(mass):
                values.append(0)
                continue
            (near, plain_near), (far, plain_far) = self.squared(t, i, j), self.squared(t, i, l)
            level = plain_near + plain_far if threshold == "euclidean" else threshold
            level = self.variables[threshold["variable"]][t][0] if isinstance(threshold, dict) else level
            r = margin + near - far - cp.multiply(1.0 * (i == l) - (i == j), level)
            if term["budgets"] is None:
                value = mass @ self._shaped(term["shape"], r, width, margin)
            else:
                cut = cp.Variable(nonneg=True)
                value = term["budgets"][t] * cut + mass @ cp.pos(r - cut)
            w = [own for k, own in enumerate(task["weights"]) if k not in task["anchors"] + task["candidates"]]
            divisors = {"none": 1, "task": mass.sum(), "all": sum(own[:, 4].sum() for own in sets)}
            divisor = divisors.get(term["divisor"], np.triu(np.outer(w, w), 1).sum())
            values.append(term["factor"] / (divisor or 1) * value)
        return values

    def _shaped(self, shape, r, width, margin):
        if shape == "overshoot":
            slack = cp.Variable(len(margin))
            self.constraints.append(slack >= r)
            x = 1 - slack / margin
            return x - cp.log(x) - 1
        return {
            "linear": lambda: r,
            "hinge": lambda: cp.pos(r),
            "squared": lambda: cp.square(cp.pos(r)),
            "huber": lambda: cp.huber(cp.pos(r), width) / (2 * width),
            "logistic": lambda: width * cp.logistic(r / width),
            "root": lambda: -cp.sqrt(-r),
            "shortfall": lambda: cp.square(cp.pos(width - cp.sqrt(-r))) / 2,
        }[shape]()

    def softmax(self, term):
        values = []
        for t, task in enumerate(self.tasks):
            values.append(0)
            rows, y = np.array(task["rows"]), np.array(task["labels"])
            for i in map(int, task["anchors"] if term["anchors"] is None else term["anchors"][t]):
                others = [int(l) for l in task["candidates"] if l != i]
                if (mates := y[others] == y[i]).any():
                    d = self.squared(t, [rows[i]] * len(others), rows[others])[0]
                    values[t] += task["weights"][i] * (d @ (mates / mates.sum()) + cp.log_sum_exp(-d))
        return values

    def distances(self, term):
        return [self.squared(int(t), [i], [j])[0][0] for (i, j), t in zip(term["pairs"], term["tasks"], strict=True)]

    def trace(self, term):
        A, L = self.operand(term["A"]), self.operand(term["L"])
        return [cp.trace(L[t % len(L)] @ A[t % len(A)]) for t in range(max(len(A), len(L)))]

    def _over_items(self, term, function):
        A = self.operand(term["A"])
        if term["edges"] is None:
            return [function(item) for item in A]
        both = zip(term["edges"], term["links"], strict=True)
        return [sum(link * function(A[int(s)] - A[int(t)]) for (s, t), link in both)]

    def squares(self, term):
        return self._over_items(term, cp.sum_squares)

    def norm(self, term):
        A, axes = self.operand(term["A"]), tuple(map(int, term["axes"]))
        entries = np.arange(len(A) * A[0].size).reshape(len(A), *A[0].shape)

        def lengths(vector, entries, axes):
            groups = np.moveaxis(entries, axes, range(len(axes))).reshape(
                np.prod([entries.shape[a] for a in axes], dtype=int), -1
            )
            kept = np.flatnonzero(1 - np.eye(self.d)) if term["off_diagonal"] else range(groups.shape[1])
            return sum(cp.norm(vector[groups[:, g]]) for g in kept)

        if 0 in axes:
            return [lengths(cp.hstack([cp.vec(item, "C") for item in A]), entries, axes)]
        return self._over_items(term, lambda item: lengths(cp.vec(item, "C"), entries[:1], axes))

    def nuclear(self, term):
        return [cp.normNuc(cp.vstack([cp.vec(item, "C") for item in self.operand(term["A"])]))]

    def relationship(self, term):
        V = cp.vstack([cp.vec(item, "C") for item in [*map(np.array, term["sources"]), *self.operand(term["A"])]])
        return [cp.matrix_frac(V, self.variables[term["omega"]][0])]

    def views(self, term):
        values, views = [], np.array(term["views"])
        for A, b, gamma in zip(self.operand(term["A"]), self.variables[term["b"]], term["gamma"], strict=True):
            blocks = (cp.multiply(1.0 * np.outer(views == v, views == v), A) for v in range(b.size))
            squares = sum(cp.quad_over_lin(block, b[v]) for v, block in enumerate(blocks))
            values.append(gamma / 2 * squares + term["eta"] / 2 * cp.square(cp.pnorm(b, term["p"], approx=False)))
        return values

    def log_det(self, term):
        P = self.operand(term["prior"])[0].value
        offset = np.linalg.slogdet(P)[1] - self.d
        return [cp.trace(np.linalg.inv(P) @ A) - cp.log_det(A) + offset for A in self.operand(term["A"])]

    def von_neumann(self, term):
        """By a quadrature whose error is below that of the solver."""
        A, B = self.operand(term["A"]), self.operand(term["B"])
        values = []
        for t in range(max(len(A), len(B))):
            first, second = (cp.Variable((self.d, self.d), symmetric=True) for _ in "AB")
            self.constraints += [first == A[t % len(A)], second == B[t % len(B)]]
            values.append(cp.quantum_rel_entr(first, second, (4, 3)) + cp.trace(second - first))
        return values

    def order(self, term):
        self.constraints += [item >> 0 for item in self.operand(term["A"])]
        return [0]
