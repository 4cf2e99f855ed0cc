"""Checks an installed ilk as a user meets it: one search from Python, and one with the program."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import ilk

package = Path(ilk.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").is_file()

rng = np.random.default_rng(0)
items = rng.standard_normal((5000, 32), np.float32)
queries = rng.standard_normal((100, 32), np.float32)
expected = np.argsort(-queries.astype(np.float64) @ items.T, axis=1)[:, :5]
np.testing.assert_array_equal(ilk.search(items, queries, 5)[1], expected)

np.save("items.npy", items)
np.save("queries.npy", queries)
table = subprocess.check_output(["ilk", "search", "items.npy", "queries.npy", "-k", "5"], text=True)
np.testing.assert_array_equal(np.loadtxt(table.splitlines()[1:], int, usecols=2), expected.ravel())

# Where the plug-in was built, both must find it and share one libilk with it, GPU or no GPU.
reports = str(ilk.info()), subprocess.check_output(["ilk", "info"], text=True)
loaded = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
ours = {path for path in loaded if path.name.startswith("libilk")}
assert ours == set((package / "lib").glob("libilk*")), ours
if (package / "lib/libilk_cuda.so").exists():
    assert not any("libilk_cuda" in report for report in reports), reports

if "--self-contained" in sys.argv:
    needed = [path for path in loaded if path.name.startswith(("libfmt", "libhwy", "libtbb"))]
    assert all(path.is_relative_to(sys.prefix) for path in needed), needed

print(f"{package} works: {sorted(path.name for path in ours)}")
