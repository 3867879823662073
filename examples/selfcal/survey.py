"""Self-calibrate several Measurement Sets, side by side."""

from pathlib import Path

from pydantic import BaseModel, Field
from recipe import selfcal

from shinobi import Recipe


class Inputs(BaseModel):
    ms: list[Path] = Field(description="The Measurement Sets. They are changed in place.")
    truth: list[Path] = Field(description="For each, where its sources are.")
    stem: list[str] = Field(description="For each, what the names of its products begin with.")


class Outputs(BaseModel):
    peak_rms: list[float]


survey = Recipe(name="survey", info=__doc__, inputs_model=Inputs, outputs_model=Outputs)
lists = {name: getattr(survey.inputs, name) for name in Inputs.model_fields}
survey.add_step("field", selfcal, scatter=list(lists), **lists)
survey.set_output("peak_rms", survey.outputs.field.peak_rms)
