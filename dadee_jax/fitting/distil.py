"""The default, from top to bottom: a teacher writes a lesson, and a student learns it.

    inputs → unadapted model → teacher → lesson → student → evidence → exit policy

Each step's result is stored, so a resume skips the steps that are done.
"""

from dadee_jax.fitting.descriptions import with_described_votes
from dadee_jax.fitting.exit_policy import choose_exit_rules
from dadee_jax.fitting.job import Job
from dadee_jax.fitting.students import FinetunedStudent, RidgeStudent, Student
from dadee_jax.fitting.tuning import tune_encoder
from dadee_jax.teachers.corrected import Unadapted, corrected_teacher, plain_teacher
from dadee_jax.teachers.linear import linear_teacher
from dadee_jax.training.inputs import Inputs
from dadee_jax.training.lesson import Teacher, write_lesson


def distil(job: Job) -> None:
    if job.settings.model.tuning_steps:
        tune_encoder(job)
    store, inputs = job.store, job.inputs
    if not job.settings.adapt.is_on:
        inputs = inputs.without_unlabelled()
    student: Student = (
        RidgeStudent(job, inputs) if job.config.frozen else FinetunedStudent(job, inputs)
    )

    if not store.summary(student.stage):
        if (lesson := store.lesson()) is None:
            unadapted = student.fit_unadapted()
            inputs = with_described_votes(job, inputs, unadapted)
            teacher = _teacher(job, inputs, student, unadapted)
            lesson = write_lesson(inputs, student.syllabus(), teacher)
            store.keep_lesson(lesson)
        student.learn(lesson)
    if not store.summary("adapt"):  # Without a source, the student's model is the only one.
        job.keep_source_model()

    choose_exit_rules(job)


def _teacher(job: Job, inputs: Inputs, student: Student, unadapted: Unadapted | None) -> Teacher:
    name, recipe = job.options.teacher, job.recipe
    if name == "plain" and unadapted:
        return plain_teacher(unadapted)
    if name == "corrected" and unadapted:
        return corrected_teacher(inputs, unadapted, recipe.corrected_teacher)
    return linear_teacher(inputs, student.linear_heads(), recipe.linear_teacher)
