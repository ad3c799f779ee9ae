"""Feature preprocessing, and the strongly regularised linear model that reduces variance when labels are few."""

from dataclasses import dataclass

import numpy as np
import polars as pl

_MAX_Z_SCORE = 4.0
_L2_PENALTY = 100.0  # In rows: negligible for far larger samples; smaller ones get nearly equal feature weights.
_SMALL_COUNTS = np.array([*range(255), np.nan], np.float32)  # Indexed by a `uint8` code.
MISSING_SUFFIX = " is missing"


@dataclass(frozen=True)
class FeaturePreprocessor:
    """Standardises signed logarithms. A missing value is imputed with the median and flagged in an indicator column."""

    names: list[str]
    medians: list[float]
    means: list[float]
    scales: list[float]

    @staticmethod
    def fit(features: pl.DataFrame) -> "FeaturePreprocessor":
        preprocessor, column_hashes = FeaturePreprocessor([], [], [], []), set()
        for name in [*features.columns, *(column.name + MISSING_SUFFIX for column in features if column.has_nulls())]:
            values = _apply_signed_log(_read_column(features, name), name)
            if not (is_finite := np.isfinite(values)).any():
                continue
            median = float(np.median(values[is_finite]))
            values = _impute_missing(values, median)
            if np.ptp(values) > 1e-6 and (column_hash := hash(values.tobytes())) not in column_hashes:
                column_hashes.add(column_hash)
                preprocessor.names.append(name)
                preprocessor.medians.append(median)
                preprocessor.means.append(float(values.mean()))
                preprocessor.scales.append(float(values.std()))
        return preprocessor

    def transform(self, features: pl.DataFrame) -> np.ndarray:
        matrix = np.empty((len(features), len(self.names)), np.float32, order="F")
        for index, name in enumerate(self.names):
            values = _read_column(features, name)
            codes = np.fmin(np.abs(values), 255).astype(np.uint8)
            # Most columns are flags or small counts, for which a table lookup is faster than a logarithm.
            if _SMALL_COUNTS.take(codes).tobytes() == values.tobytes():
                self._standardize(_SMALL_COUNTS, index).take(codes, out=matrix[:, index], mode="wrap")
            else:
                matrix[:, index] = self._standardize(values, index)
        return matrix

    def _standardize(self, values: np.ndarray, index: int) -> np.ndarray:
        z_scores = _impute_missing(_apply_signed_log(values, self.names[index]), self.medians[index])
        z_scores -= self.means[index]
        z_scores /= self.scales[index]
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)


def _impute_missing(values: np.ndarray, median: float) -> np.ndarray:
    return np.where(np.isfinite(values), values, median)


def _read_column(features: pl.DataFrame, name: str) -> np.ndarray:
    """Return the values of feature `name`, with NaN for missing ones, or else the indicator column `name`."""
    source = name.removesuffix(MISSING_SUFFIX)
    if source in features:
        values = features[source].cast(pl.Float32).to_numpy()
    else:
        values = np.full(len(features), np.nan, np.float32)
    return np.isnan(values).astype(np.float32) if name != source else values


def _apply_signed_log(values: np.ndarray, name: str) -> np.ndarray:
    """Return the signed logarithm of `values`, unless `name` is an indicator column."""
    return values if name.endswith(MISSING_SUFFIX) else np.copysign(np.log1p(np.abs(values)), values)


@dataclass(frozen=True)
class LinearModel:
    """Predicts log-odds for a binary label, and the label's value for a graded one."""

    design: FeaturePreprocessor
    coefficients: list[float]
    intercept: float
    poisson_floor: float | None = None  # If set, the model is a Poisson regression of the label minus this value.

    @staticmethod
    def fit(features: pl.DataFrame, labels: np.ndarray, graded: bool, is_baseline: bool = False) -> "LinearModel":
        from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

        preprocessor, penalty = FeaturePreprocessor.fit(features), 1.0 if is_baseline else _L2_PENALTY
        if not preprocessor.names or np.ptp(labels) == 0:
            return LinearModel(preprocessor, [0.0] * len(preprocessor.names), float(labels.mean()) if graded else 0.0)
        floor = float(labels.min()) if graded and is_baseline else None
        if floor is not None:
            estimator = PoissonRegressor(alpha=penalty / len(labels))
        elif graded:
            estimator = Ridge(alpha=4 * penalty)
        else:
            estimator = LogisticRegression(class_weight="balanced", max_iter=300, tol=1e-3)
            # scikit-learn 1.10 adds `alpha`, equal to 1 / `C`, and deprecates `C`.
            estimator.set_params(**({"alpha": penalty} if "alpha" in estimator.get_params() else {"C": 1 / penalty}))
        estimator.fit(preprocessor.transform(features), labels - (floor or 0))
        intercept = float(np.ravel(estimator.intercept_)[0])
        return LinearModel(preprocessor, np.ravel(estimator.coef_).tolist(), intercept, floor)

    def predict_margins(self, matrix: np.ndarray) -> np.ndarray:
        """Sum over the preprocessed `matrix` by column, so that a row's result does not depend on the other rows."""
        margins = np.full(len(matrix), self.intercept)
        for index, coefficient in enumerate(self.coefficients):
            margins += coefficient * matrix[:, index]
        return margins if self.poisson_floor is None else np.exp(margins) + self.poisson_floor

    def predict(self, features: pl.DataFrame) -> np.ndarray:
        return self.predict_margins(self.design.transform(features))
