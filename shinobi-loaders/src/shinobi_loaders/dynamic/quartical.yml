_include: (cultcargo.genesis.quartical)gain_schema.yaml

cab:
  dynamic_inputs:
    for_each: solver.terms
    inputs:
      _use: gain
