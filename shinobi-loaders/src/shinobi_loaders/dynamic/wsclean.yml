cab:
  output_patterns:
    - segments:
        - attrs: &kinds {dirty: {}, psf: {}, restored: {}, residual: {}, model: {}}
    - segments:
        - attrs: *kinds
        - regex: .+

  dynamic_outputs:
    for_each:
      kind: >-
        =CASES(
          IFSET(current.predict, SELF, False), LIST(),
          IFSET(current.make-psf-only, SELF, False), LIST("psf"),
          IF(current.no-dirty, LIST(), LIST("dirty"), LIST("dirty"))
            + IF(current.make-psf, LIST("psf"), LIST(), LIST())
            + LIST("restored", "residual", "model"))
      # Inside a list of one, so that the next variable sees all the polarisations at once.
      pols: >-
        =LIST(CASES(
          each.kind == "psf" or not IFSET(current.pol, True, False), LIST(),
          not IS_STR(current.pol), current.pol,
          current.pol[0] in "IQUV", LETTERS(current.pol),
          LIST(current.pol)))
      pol: =IF(LEN(each.pols) > 1, each.pols, "")
      timed: =IFSET(current.multi.interval, SELF, False) or IFSET(current.intervals-out, SELF, 1) > 1
      band: =IF(IFSET(current.multi.chan, SELF, IFSET(current.nchan, SELF, 1) > 1), LIST("per-band", "mfs"), "")
      tail: >-
        =IF(each.timed, "-t[0-9][0-9][0-9][0-9]", "")
          + CASES(each.band == "per-band", "-[0-9][0-9][0-9][0-9]", each.band == "mfs", "-MFS", "")
          + IF(each.pol, "-{each.pol}", "")
          + IF(each.kind == "restored", "-image.fits", "-{each.kind}.fits")
    name: >-
      =each.kind + IF(each.pol, "." + LOWER(each.pol), "") + IF(each.timed, ".per-interval", "")
        + IF(each.band, ".{each.band}", "")
    implicit: >-
      =IF(each.timed or each.band == "per-band",
        GLOB("{current.prefix}{each.tail}"), "{current.prefix}{each.tail}")
    must_exist: =each.kind not in LIST("residual", "model") or IFSET(current.niter, SELF, 0) > 0
    accept_existing: >-
      =CASES(
        each.kind == "model", IFSET(current.continue),
        each.kind == "psf", IFSET(current.reuse-psf),
        each.kind == "dirty", IFSET(current.reuse-dirty))
