"""Flag, image, then solve, mask and image again until the image stops improving."""

from pathlib import Path

from cabs import aoflagger, breizorro, quartical, wsclean
from checks import Picture, Quality, assess, draw
from pydantic import BaseModel, Field

from shinobi import Recipe, fmt


class Inputs(BaseModel):
    ms: Path = Field(description="The Measurement Set. It is changed in place.")
    truth: Path = Field(description="Where the sources are, as simulate.py wrote it.")
    robust: float = Field(0, description="Briggs weighting.")
    mask_sigma: float = Field(6, description="The threshold of the masks.")
    stem: str = Field("", description="What the names of its products begin with.")


class RoundInputs(Inputs):
    n: int
    previous: Path


class RoundOutputs(Quality):
    ms: Path
    image: Path


class Outputs(Picture):
    image: Path
    peak_rms: float


one_round = Recipe(name="round", inputs_model=RoundInputs, outputs_model=RoundOutputs)
given, made = one_round.inputs, one_round.outputs
name = fmt("{stem}round{n}", stem=given.stem, n=given.n)
phase_only = {"G.type": "phase", "G.time_interval": 1, "G.freq_interval": 0}
one_round.add_step("solve", quartical, ms=given.ms, gains=fmt("{r}.qc", r=name),
                   log_directory=fmt("{stem}logs.qc", stem=given.stem), **phase_only)
one_round.add_step("mask", breizorro, restored_image=given.previous, threshold=given.mask_sigma,
                   mask=fmt("{r}-mask.fits", r=name))
one_round.add_step("image", wsclean, ms=made.solve.ms, data_column="CORRECTED_DATA", prefix=name,
                   weight=("briggs", given.robust), auto_threshold=1, fits_mask=made.mask.mask)
one_round.add_step("assess", assess, image=made.image.image, previous=given.previous,
                   truth=given.truth)
one_round.set_output("ms", made.image.ms).set_output("image", made.image.image)
one_round.set_output("peak_rms", made.assess.peak_rms)
one_round.set_output("converged", made.assess.converged)

selfcal = Recipe(name="selfcal", info=__doc__, inputs_model=Inputs, outputs_model=Outputs)
given, made = selfcal.inputs, selfcal.outputs
selfcal.add_step("flag", aoflagger, ms=given.ms)
selfcal.add_step("image", wsclean, ms=made.flag.ms, data_column="DATA",
                 prefix=fmt("{stem}round0", stem=given.stem),
                 weight=("briggs", given.robust), auto_threshold=5)
last = selfcal.add_loop("selfcal", one_round, max_iter=5, until="converged", index_input="n",
                        carry={"ms": "ms", "image": "previous"},
                        ms=made.image.ms, previous=made.image.image, truth=given.truth,
                        robust=given.robust, mask_sigma=given.mask_sigma, stem=given.stem).outputs
selfcal.add_step("draw", draw, before=made.image.image, after=last.image, truth=given.truth,
                 picture=fmt("{stem}before-after.png", stem=given.stem))
selfcal.set_output("image", last.image).set_output("peak_rms", last.peak_rms)
selfcal.set_output("picture", made.draw.picture)
