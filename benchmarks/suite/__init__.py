"""The default, `dadee train`, on every job, beside what ten lines of scikit-learn give."""
