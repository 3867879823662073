"""What users declare: cabs, recipes, steps and their wiring. Nothing here runs anything."""
