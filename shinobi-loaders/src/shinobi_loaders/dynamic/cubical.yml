_include: (cultcargo.genesis.cubical)schema_JONES_TEMPLATE.yaml

cab:
  dynamic_inputs:
    for_each: sol.jones
    lower_case: true
    inputs:
      _use: JONES_TEMPLATE
