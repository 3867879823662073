"""The reduction of by-hand.sh on cult-cargo's cabs. Get them: pip install --no-deps cult-cargo"""

from pathlib import Path

from cabs import ONE_THREAD, aoflagger
from pydantic import BaseModel

from shinobi import Recipe, cabs

ROUNDS = 3
wsclean = cabs.get("cultcargo/wsclean").model_copy(update={"env": ONE_THREAD})
quartical = cabs.get("cultcargo/quartical").model_copy(update={"env": ONE_THREAD})
breizorro = cabs.get("cultcargo/breizorro")


class Inputs(BaseModel):
    ms: Path


class Outputs(BaseModel):
    image: Path


selfcal = Recipe(name="selfcal", inputs_model=Inputs, outputs_model=Outputs)
ms, made = selfcal.inputs.ms, selfcal.outputs


def add_image(n, **options):
    """Image, leaving the model in MODEL_DATA. The steps that change the MS run in this order."""
    fixed = {"size": 256, "scale": "4asec", "weight": "briggs 0", "niter": 2000, "mgain": 0.8}
    selfcal.add_step(f"image{n}", wsclean, ms=ms, prefix=f"round{n}", threads=1, **fixed, **options)
    return made(f"image{n}").restored


selfcal.add_step("flag", aoflagger, ms=ms)
image = add_image(0, column="DATA", auto_threshold=5)
for n in range(1, ROUNDS + 1):
    selfcal.add_step(
        f"solve{n}",
        quartical,
        input_ms_path=ms,
        input_model_recipe="MODEL_DATA",
        solver_iter_recipe=[25],
        output_products=["corrected_data"],
        output_columns=["CORRECTED_DATA"],
        output_gain_directory=f"round{n}.qc",
        output_overwrite=True,
        dask_threads=1,
        **{"G.type": "phase", "G.time_interval": 1, "G.freq_interval": 0},
    )
    mask = f"round{n}-mask.fits"
    selfcal.add_step(
        f"mask{n}", breizorro, restored_image=image, threshold=6, dilate=2, outfile=mask
    )
    image = add_image(
        n, column="CORRECTED_DATA", auto_threshold=1, fits_mask=made(f"mask{n}").outfile
    )
selfcal.set_output("image", image)
