"""The hooks, which import nothing heavy."""
