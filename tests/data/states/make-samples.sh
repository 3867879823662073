#!/usr/bin/env bash
# How simms.tar.xz and casa.tar.xz were made. The tools are over 1 GB each, and their output is tiny.
#
# Usage: make-samples.sh PYTHON, with simms 3.0.2 on PATH and casatasks 6.7.0 in that Python.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"

simms telsim --telescope kat-7 --subarray-range 0,3 --ntime 4 --nchan 4 --dtime 8 --sefd 400 \
    --column DATA --starttime 2024-03-14T12:00:00 simms.ms

"$1" - <<'END'
from casatasks import clearcal, flagdata
from casatools import measures, simulator

sm, me = simulator(), measures()
sm.open("casa.ms")
site = me.position("WGS84", "21.44deg", "-30.71deg", "1000m")
x, y, names = [0, 90, -250, 400], [0, 210, 60, -330], ["A", "B", "C", "D"]
sm.setconfig("VLA", x, y, [0] * 4, [25.0] * 4, [0] * 4, ["alt-az"], names, names, "local", site)
sm.setspwindow("wide", "1.4GHz", "4MHz", "4MHz", "TOPO", 6, "RR RL LR LL")
sm.setspwindow("narrow", "1.6GHz", "1MHz", "1MHz", "TOPO", 3, "RR LL")
sm.setfeed("perfect R L")
sm.setfield("calibrator", me.direction("J2000", "4h0m0", "-45d0m0"))
sm.setfield("target", me.direction("J2000", "4h30m0", "-40d0m0"))
sm.setauto(1.0)
sm.settimes("10s", True, me.epoch("utc", "2024/01/01/00:00:00"))
for scan, (field, window) in enumerate((f, w) for f in ("calibrator", "target") for w in ("wide", "narrow")):
    sm.observe(field, window, f"{40 * scan}s", f"{40 * scan + 30}s", state_obs_mode=f"OBSERVE_{field.upper()}")
sm.setnoise(mode="simplenoise", simplenoise="1Jy")
sm.corrupt()
sm.close()
flagdata("casa.ms", antenna="B", flagbackup=False)
clearcal("casa.ms", addmodel=True)
END

for name in simms casa; do
    tar --owner=0 --group=0 --numeric-owner -cJf "$here/$name.tar.xz" "$name.ms"
done
