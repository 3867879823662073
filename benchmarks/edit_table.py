"""A small edit of a Measurement Set, in place: one row of DATA."""

import argparse

from casacore.tables import table

parser = argparse.ArgumentParser()
parser.add_argument("--ms")
parser.add_argument("--n", type=int)
options = parser.parse_args()
with table(options.ms, readonly=False, ack=False) as ms:
    row = 10_000 * options.n
    ms.putcell("DATA", row, ms.getcell("DATA", row) * 2)
