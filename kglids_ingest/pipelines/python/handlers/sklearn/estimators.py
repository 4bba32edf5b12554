"""Objects with `fit` and `transform`, and the pipelines and column transformers that compose them."""

from dataclasses import dataclass, replace

from kglids_ingest.operations import Operation
from kglids_ingest.pipelines.library import MODEL_LIBRARIES, TEXT_ENCODERS, get_estimator_kind
from kglids_ingest.pipelines.lineage import Partition
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, combine_columns
from kglids_ingest.pipelines.python.abstract_objects import FoldIndices, Instance, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value
from kglids_ingest.pipelines.python.coercion import is_null, to_list
from kglids_ingest.pipelines.python.handler_registry import Call, register_handler
from kglids_ingest.pipelines.python.handlers.pandas.concat_merge import concat_columns
from kglids_ingest.pipelines.python.handlers.pandas.reshaping import filter_by_dtype, filter_by_pattern
from kglids_ingest.pipelines.python.handlers.preprocessing import apply_operation, expand_one_hot, find_text_positions
from kglids_ingest.pipelines.python.handlers.sklearn.model_selection import ensure_frame, record_training
from kglids_ingest.pipelines.python.indexing import drop_positions, find_positions, select_columns

_FIT_METHODS = {"fit", "fit_transform", "fit_predict", "fit_resample", "fit_sample", "partial_fit"}
_TRANSFORM_METHODS = {"transform", "fit_transform"}
_FEATURE_NAME_METHODS = {"get_feature_names_out", "get_feature_names"}
_PREDICT_METHODS = {"predict", "predict_proba", "score"}


def call_estimator_method(call: Call, estimator: Value) -> Value:
    """Evaluate a method of any object. Training is recorded even if `estimator` is unknown."""
    state, method_name = call.state, call.method_name
    features, target = call.get_argument(1, "X", "x", "raw_documents", "df"), call.get_argument(2, "y", "Y")
    if not isinstance(estimator, Instance):
        if method_name == "fit" and isinstance(features, AbstractFrame) and isinstance(target, AbstractFrame):
            record_training(state, None, features, target)
        return UNKNOWN
    if method_name in ("set_output", "set_params"):
        estimator.kwargs |= call.kwargs
        return estimator
    if method_name in _FEATURE_NAME_METHODS and isinstance(estimator.fit_output, AbstractFrame):
        return estimator.fit_output.labels
    if method_name in ("texts_to_sequences", "texts_to_matrix") and isinstance(features, AbstractFrame):
        return _project_columns(features)
    kind = get_estimator_kind(estimator.name)
    if method_name == "split" and kind == "splitter":
        split_id = state.allocate_partition_id()
        return [(FoldIndices(Partition(split_id)), FoldIndices(Partition(split_id, is_held_out=True)))]
    if features is None and method_name in _FIT_METHODS | _TRANSFORM_METHODS:
        features, target = target, None  # As in `LabelEncoder().fit(y=column)`.
    if features is None or method_name not in _FIT_METHODS | _TRANSFORM_METHODS | _PREDICT_METHODS:
        return estimator if method_name == "fit" else UNKNOWN
    operation = state.find_operation(estimator.name)
    detects_outliers = operation is not None and operation.group == "outliers"
    if method_name in _PREDICT_METHODS and not detects_outliers:
        return UNKNOWN
    is_fitting = method_name in _FIT_METHODS
    state.has_mutated |= is_fitting
    result = _EstimatorCall(call, is_fitting, target).apply_step(estimator, ensure_frame(state, features))
    if method_name in ("fit_resample", "fit_sample"):
        return result, target
    if method_name.endswith("predict") and detects_outliers and result.columns:
        return result.with_columns([combine_columns(result.columns, dtype="int64", tag="outlier")], "vector")
    if method_name not in _TRANSFORM_METHODS:
        return estimator if method_name in ("fit", "partial_fit") else UNKNOWN
    if not operation and estimator.name and kind == "model":
        return _project_columns(result)
    returns_array = estimator.name.startswith("sklearn") and estimator.kwargs.get("transform") != "pandas"
    return result.to_array() if returns_array and kind != "function_transformer" else result


@dataclass(frozen=True)
class _EstimatorCall:
    """One call to `fit` or `transform`, which is propagated to the nested estimators."""

    call: Call
    is_fitting: bool
    target: Value
    is_intermediate: bool = False
    """Before the last step of a pipeline, an unknown class is a transformer that preserves its columns."""

    def apply_step(self, step: Value, frame: AbstractFrame) -> AbstractFrame:
        """Return the output of `step` for `frame`. A model is trained on `frame`, and returns it."""
        if step is None or step == "passthrough":
            return frame
        if not isinstance(step, Instance):
            return frame.mark_columns_uncertain()
        self.call.state.consume_steps(1 + len(frame.columns) // 4)
        if not step.name:
            return self._apply_user_estimator(step, frame)
        operation = self.call.state.find_operation(step.name)
        result = self._apply_operation(step, frame, operation) if operation else self._apply_by_kind(step, frame)
        if self.is_fitting:
            step.fit_input, step.fit_output = frame, result
        return result

    def _apply_intermediate(self, step: Value, frame: AbstractFrame) -> AbstractFrame:
        return replace(self, is_intermediate=True).apply_step(step, frame)

    def _apply_by_kind(self, step: Instance, frame: AbstractFrame) -> AbstractFrame:
        """Apply `step` according to its kind, a key of the `estimators` table in library.toml."""
        call, state = self.call, self.call.state
        match get_estimator_kind(step.name):
            case "pipeline":
                return self._apply_pipeline(step, frame)
            case "column_transformer":
                return self._apply_column_transformer(step, frame)
            case "feature_union":
                outputs = [self._apply_intermediate(child, frame) for child in _get_steps(step, "transformer_list")]
                return concat_columns(outputs, "matrix") if outputs else frame.mark_columns_uncertain()
            case "ensemble":
                for child in _get_steps(step, "estimators"):
                    if isinstance(child, Instance) and get_estimator_kind(child.name) == "pipeline":
                        self.apply_step(child, frame)
            case "model_comparison":  # `fit` takes X_train, X_test, y_train and y_test.
                return replace(self, target=call.get_argument(3, "y_train"))._train_model(step, frame)
            case "meta_estimator":
                return self._apply_meta_estimator(step, frame)
            case "target_transformer":
                return self._apply_target_transformer(step, frame)
            case "function_transformer":
                function = step.get_argument(0, "func")
                result = frame if function is None else call.dispatcher.call_function(function, [frame.copy()], {})
                return result if isinstance(result, AbstractFrame) else frame.with_fields(dtype=None, tag="")
            case "selector":
                if self.is_fitting and state.is_reachable and isinstance(self.target, AbstractFrame):
                    state.lineage.split_roles.add_columns(frame.columns, self.target.columns)
                # The selection depends on the cell values, so the positions of the output columns are unknown.
                return self._track_fit(step, frame.with_fields(is_variadic=True))
            case "distribution_transformer":
                return self._track_fit(step, frame.with_new_values(dtype=None))
            case "elementwise_transformer":
                return frame.with_new_values(dtype=None)
            case "projection":
                return _project_columns(frame)
            case "resampler" | "splitter":
                return frame.copy()
            case "forecaster":
                times = select_columns(state, frame, [call.kwargs.get("date_col", "ds")])
                values = select_columns(state, frame, call.kwargs.get("value_col", "y"))
                record_training(state, step.name, times, values, step.statement)
                return frame
        return self._train_model(step, frame)

    def _train_model(self, step: Instance, frame: AbstractFrame) -> AbstractFrame:
        is_model = self.target is not None or step.name.partition(".")[0] in MODEL_LIBRARIES
        if self.is_fitting and is_model and not self.is_intermediate:
            record_training(self.call.state, step.name or None, frame, self.target, step.statement)
        return frame

    def _track_fit(self, step: Instance, output: AbstractFrame) -> AbstractFrame:
        """Mark the columns of `output` as depending on the rows that `step` was fitted on."""
        if self.is_fitting:
            step.fits = self.call.state.record_fit(step.name, output.rows)
        else:
            self.call.state.check_fits(step.fits, output.rows)
        return output.with_columns(column.add_fits(step.fits) for column in output.columns)

    def _apply_user_estimator(self, step: Instance, frame: AbstractFrame) -> AbstractFrame:
        if "transform" not in step.attributes:
            return self._train_model(step, frame)
        if self.is_fitting and "fit" in step.attributes:
            self.call.dispatcher.call_function(step.attributes["fit"], [frame, self.target], {})
        result = self.call.dispatcher.call_function(step.attributes["transform"], [frame.copy()], {})
        return result if isinstance(result, AbstractFrame) else frame.mark_columns_uncertain()

    def _apply_operation(self, step: Instance, frame: AbstractFrame, operation: Operation) -> AbstractFrame:
        positions = None
        if (key := step.get_argument(None, "cols", "variables", "columns")) is not None:
            positions = find_positions(frame, key)
        elif (key := step.kwargs.get("categorical_features", "all")) != "all":
            positions = find_positions(frame, key, by_position=True)
        elif step.name.startswith(TEXT_ENCODERS) and not frame.is_explicit:
            positions = find_text_positions(frame)
        null_marker = step.kwargs.get("missing_values")
        if operation.group == "missing" and isinstance(null_marker, int | float) and not is_null(null_marker):
            frame = frame.with_fields(null_count=None)
        elif null_marker == "?":
            frame = frame.with_columns(column.parse_null_markers() for column in frame.columns)
        result = apply_operation(self.call.state, operation, frame, step.name, positions)
        if operation.name != "onehot_encoder":
            is_stateful = operation.group in ("scaler", "missing") and step.kwargs.get("strategy") != "constant"
            return self._track_fit(step, result) if is_stateful else result
        if step.name.endswith("DictVectorizer"):  # It sorts its columns by name and value.
            return result.with_fields("matrix", is_variadic=True)
        encoded, remainder = [], []
        for position, column in enumerate(result.columns):
            if positions is None or position in positions:
                encoded += expand_one_hot(column, column.name, _count_dropped_categories(step, column), "float64")
            else:
                remainder.append(column)
        if step.name.startswith("sklearn"):
            return result.with_columns([*encoded, *remainder], "matrix", is_explicit=False)
        return result.with_columns([*remainder, *encoded], "frame", is_explicit=False)

    def _apply_pipeline(self, pipeline: Instance, frame: AbstractFrame) -> AbstractFrame:
        *transformers, last_step = _get_steps(pipeline, "steps") or [None]
        for transformer in transformers:
            frame = self._apply_intermediate(transformer, frame)
        is_training = self.is_fitting and not self.is_intermediate and self.call.method_name not in _TRANSFORM_METHODS
        if last_step is UNKNOWN and is_training:
            record_training(self.call.state, None, frame, self.target)
        return self.apply_step(last_step, frame)

    def _apply_column_transformer(self, step: Instance, frame: AbstractFrame) -> AbstractFrame:
        outputs = []
        used_positions: list[int | None] = []
        for part in _get_mapper_parts(step) if step.name.endswith("Mapper") else _get_parts(step, "transformers"):
            transformer, key = part if len(part) == 2 else (UNKNOWN, UNKNOWN)
            if isinstance(transformer, list):  # The argument order of early scikit-learn releases.
                transformer, key = key, transformer
            if isinstance(key, Instance | UserFunction):
                key = self.call.dispatcher.call_function(key, [frame], {})
            labels = [key.start, key.stop] if isinstance(key, slice) else to_list(key)
            by_position = not any(isinstance(label, str) for label in labels)
            used_positions += find_positions(frame, key, by_position)
            if transformer != "drop":
                key = key if isinstance(key, slice) else labels
                selected = select_columns(self.call.state, frame, key, by_position)
                selected.is_explicit |= by_position and not isinstance(key, slice)
                outputs.append(self._apply_intermediate(transformer, selected))
        remainder_position = 1 if step.name.endswith(".ColumnTransformer") else None
        if (remainder := step.get_argument(remainder_position, "remainder", default="drop")) != "drop":
            outputs.append(self._apply_intermediate(remainder, drop_positions(frame, used_positions)))
        return concat_columns(outputs, "frame") if outputs else frame.mark_columns_uncertain()

    def _apply_meta_estimator(self, step: Instance, frame: AbstractFrame) -> AbstractFrame:
        estimator = step.attributes["best_estimator_"] = step.get_argument(0, "estimator", default=UNKNOWN)
        if not isinstance(estimator, Instance):
            return self._train_model(step, frame)
        grids = step.get_argument(1, "param_grid", "param_distributions", "search_spaces")
        for grid in grids if isinstance(grids, list) else [grids]:
            for key, values in grid.items() if isinstance(grid, dict) else ():
                *path, parameter = str(key).split("__")
                if parameter.isidentifier() and (owner := _find_nested_estimator(estimator, path)):
                    for value in to_list(values):
                        self.call.state.record_argument(owner.name, parameter, value)
        return self.apply_step(estimator, frame)

    def _apply_target_transformer(self, step: Instance, frame: AbstractFrame) -> AbstractFrame:
        target = self.target
        if isinstance(target, AbstractFrame):
            if (function := step.kwargs.get("func")) is not None:
                target = self.call.dispatcher.call_function(function, [target], {})
            else:
                target = self._apply_intermediate(step.get_argument(1, "transformer"), target)
        return replace(self, target=target).apply_step(step.get_argument(0, "regressor"), frame)


def _project_columns(frame: AbstractFrame) -> AbstractFrame:
    """Return a matrix in which every column depends on all columns of `frame`."""
    fields = {"is_variadic": True, "is_combined": True, "dtype": "float64", "null_count": 0, "tag": ""}
    return frame.with_fields("matrix", name=UNKNOWN, **fields)


def _count_dropped_categories(encoder: Instance, column: AbstractColumn) -> Value:
    """Return the distinct count of `column` minus the number of its one-hot columns."""
    if encoder.get_argument(None, "top_categories", "max_categories", "min_frequency") is not None:
        return UNKNOWN
    drop = encoder.kwargs.get("drop")
    drops_always = encoder.kwargs.get("drop_last") is True or drop not in (None, "if_binary")
    drops_if_binary = drop == "if_binary" or encoder.kwargs.get("drop_last_binary") is True
    return (drops_always or (drops_if_binary and column.distinct_count == 2)) - bool(column.null_count)


def _get_parts(composite: Instance, parameter: str) -> list[tuple[Value, ...]]:
    """Return the entries of `composite` without their names, whether its class or a `make_` function built it."""
    if "make_" in composite.name:
        return [tuple(entry) if isinstance(entry, list | tuple) else (entry,) for entry in composite.args]
    entries = to_list(composite.get_argument(0, parameter))
    return [tuple(entry[1:]) if isinstance(entry, list | tuple) else (UNKNOWN,) for entry in entries]


def _get_steps(composite: Instance, parameter: str) -> list[Value]:
    return [part[0] for part in _get_parts(composite, parameter) if part]


def _get_mapper_parts(mapper: Instance) -> list[tuple[Value, ...]]:
    """Return the pairs of transformer and column key in a `DataFrameMapper`."""
    entries = (to_list(entry)[:2] for entry in to_list(mapper.get_argument(0, "features")))
    return [
        (Instance("sklearn.make_pipeline", steps) if isinstance(steps, list) else steps, key)
        for key, steps in (entry if len(entry) == 2 else (UNKNOWN, UNKNOWN) for entry in entries)
    ]


def _find_nested_estimator(estimator: Value, path: list[str]) -> Instance | None:
    """Return the estimator at `path`, the prefix of a parameter name such as `pipeline__model__C`."""
    for name in path:
        if not isinstance(estimator, Instance):
            return None
        children = {arg.name.rpartition(".")[2].lower(): arg for arg in estimator.args if isinstance(arg, Instance)}
        steps = estimator.get_argument(0, "steps")
        for step in steps if isinstance(steps, list) else ():
            if isinstance(step, tuple | list) and len(step) == 2 and isinstance(step[0], str):
                children[step[0]] = step[1]
        estimator = children.get(name, estimator.kwargs.get(name))
    return estimator if isinstance(estimator, Instance) and estimator.name else None


def call_column_selector(selector: Instance, frame: AbstractFrame) -> list[Value]:
    """Return the labels that `selector`, a result of `make_column_selector`, selects from `frame`."""
    frame = filter_by_dtype(frame, selector.kwargs.get("dtype_include"), selector.kwargs.get("dtype_exclude"))
    pattern = selector.get_argument(0, "pattern")
    return list((frame if pattern is None else filter_by_pattern(frame, pattern)).labels)


@register_handler
def make_instance(call: Call) -> Instance:
    return Instance(call.name, call.args, call.kwargs)
