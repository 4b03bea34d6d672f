"""The constants of our own methods, by stage. `benchmarks.accuracy.ablation` varies them."""

import dataclasses

from dadee_jax.exits.calibration import CalibrationRecipe
from dadee_jax.fitting.reading import ReadingRecipe
from dadee_jax.students.finetuned import FinetunedRecipe
from dadee_jax.students.ridge import RidgeRecipe
from dadee_jax.students.tuning import TuningRecipe
from dadee_jax.teachers.corrected import CorrectionRecipe
from dadee_jax.teachers.linear import LinearRecipe
from dadee_jax.teachers.zero_shot import ZeroShotRecipe


@dataclasses.dataclass(frozen=True)
class Recipe:
    reading: ReadingRecipe = ReadingRecipe()
    tuning: TuningRecipe = TuningRecipe()
    zero_shot: ZeroShotRecipe = ZeroShotRecipe()
    linear_teacher: LinearRecipe = LinearRecipe()
    corrected_teacher: CorrectionRecipe = CorrectionRecipe()
    ridge_student: RidgeRecipe = RidgeRecipe()
    finetuned_student: FinetunedRecipe = FinetunedRecipe()
    calibration: CalibrationRecipe = CalibrationRecipe()


RECIPE = Recipe()
