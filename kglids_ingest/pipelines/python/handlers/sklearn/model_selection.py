"""Data splits and model training, which determine the roles of columns."""

import re

from kglids_ingest.pipelines.leakage import check_target_in_features, contains_split
from kglids_ingest.pipelines.lineage import Partition, Statement
from kglids_ingest.pipelines.python.abstract_frames import UNKNOWN_COLUMNS, AbstractFrame
from kglids_ingest.pipelines.python.abstract_objects import Instance, LibraryRef
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value
from kglids_ingest.pipelines.python.coercion import to_list
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler
from kglids_ingest.pipelines.python.handlers.pandas.iteration import stack_if_list
from kglids_ingest.pipelines.python.handlers.preprocessing import apply_operation
from kglids_ingest.pipelines.python.indexing import drop_columns, select_columns
from kglids_ingest.pipelines.python.operators import to_set
from kglids_ingest.pipelines.python.state import AnalysisState

_FORMULA_TERM = re.compile(r"""Q\(["'](.+?)["']\)|([^\W\d][\w.]*)\s*(\()?""")
_FORMULA_NUMPY_CALL = re.compile(r"np\.(\w+)\(\s*(\w+)[^()]*\)")


def ensure_frame(state: AnalysisState, value: Value) -> AbstractFrame:
    """Convert `value` to a frame. An unknown value gets new rows, so that later splits can still be traced."""
    if isinstance(frame := stack_if_list(value), AbstractFrame):
        return frame
    return AbstractFrame([UNKNOWN_COLUMNS], state.create_rows(), "matrix")


def record_training(
    state: AnalysisState, estimator: str | None, features: Value, target: Value, constructor: Statement | None = None
) -> None:
    if not state.is_reachable:
        return
    statement, target = state.statement, stack_if_list(target)
    if estimator:
        statement.estimators.setdefault(estimator, set()).update({statement, constructor or statement})
    state.commit_uses([features, target])
    feature_columns = features.columns if isinstance(features, AbstractFrame) else []
    target_columns = target.columns if isinstance(target, AbstractFrame) else []
    state.record_reads([*feature_columns, *target_columns])
    state.lineage.training_roles.add_columns(feature_columns, target_columns)
    check_target_in_features(state.lineage.training_roles, statement, feature_columns, target_columns)


@register_handler
def split_train_test(call: Call) -> Value:
    state = call.state
    split_id = state.allocate_partition_id()
    frames = [ensure_frame(state, arg) for arg in call.args]
    if len(frames) > 1 and state.is_reachable:
        state.lineage.split_roles.add_columns(frames[0].columns, frames[1].columns)
        check_target_in_features(state.lineage.split_roles, state.statement, frames[0].columns, frames[1].columns)
    partitions = Partition(split_id), Partition(split_id, is_held_out=True)
    return [state.take_partition(frame, partition) for frame in frames for partition in partitions]


@register_handler
def train_on_data(call: Call) -> Value:
    """Evaluate a training data class, such as `xgboost.DMatrix`, or a clustering function."""
    is_class = call.method_name[0].isupper()
    target = call.get_argument(1 if is_class else None, "label")
    record_training(call.state, None if is_class else call.name, call.get_argument(0, "data"), target)
    return UNKNOWN


@register_handler
def train_booster(call: Call) -> Value:
    parameters = call.get_argument(0, "params")
    for name, value in parameters.items() if isinstance(parameters, dict) else ():
        if isinstance(name, str) and name.isidentifier():
            call.state.record_argument(call.name, name, value)
    record_training(call.state, call.name, None, None)
    return UNKNOWN


@register_handler
def train_statsmodels(call: Call) -> Value:
    features, target = call.get_argument(1, "exog", "X"), call.get_argument(0, "endog", "y")
    if isinstance(target, AbstractFrame) and (features is None or isinstance(features, tuple)):
        features = target.with_fields(is_lagged=True)  # An autoregressive model.
    record_training(call.state, call.name, features, target)
    return Instance(call.name)


@register_handler
def train_on_tensor_slices(call: Call) -> Value:
    if isinstance(tensors := call.get_argument(0, "tensors"), tuple) and len(tensors) == 2:
        record_training(call.state, None, ensure_frame(call.state, tensors[0]), tensors[1])
    return UNKNOWN


@register_handler
def build_design_matrices(call: Call) -> list[Value]:
    """Return the target and the features that a formula names."""
    formula, frame = call.get_argument(0, "formula", "formula_like"), call.get_argument(1, "data")
    if isinstance(formula, str) and isinstance(frame, AbstractFrame) and formula.count("~") == 1:
        return [_select_terms(call.state, frame, side) for side in formula.split("~")]
    return [UNKNOWN, UNKNOWN]


@register_handler
def train_on_formula(call: Call) -> Value:
    target, features = build_design_matrices(call)
    record_training(call.state, call.name, features, target)
    return UNKNOWN


def _select_terms(state: AnalysisState, frame: AbstractFrame, expression: str) -> AbstractFrame:
    labels = [quoted or name for quoted, name, is_call in _FORMULA_TERM.findall(expression) if not is_call]
    terms = select_columns(state, frame, labels)
    for function, label in _FORMULA_NUMPY_CALL.findall(expression):
        if operation := state.find_operation(f"numpy.{function}"):
            terms = apply_operation(state, operation, terms, f"numpy.{function}", [terms.find_column(label)])
    return terms


@register_handler
def train_pycaret(call: Call) -> Value:
    frame, target = call.get_argument(0, "data"), call.get_argument(1, "target")
    if isinstance(frame, AbstractFrame) and isinstance(target, str):
        features = drop_columns(drop_columns(frame, target), call.kwargs.get("ignore_features", []))
        record_training(call.state, call.name, features, select_columns(call.state, frame, target))
    return UNKNOWN


@register_frame_handler
def create_aif360_dataset(call: Call, frame: AbstractFrame) -> Value:
    """Select and encode the columns of `frame`, and separate the features from the label."""
    state, dispatcher, label = call.state, call.dispatcher, call.get_argument(1, "label_name")
    if (preprocess := call.kwargs.get("custom_preprocessing")) is not None:
        frame = ensure_frame(state, dispatcher.call_function(preprocess, [frame], {}))
    categorical = to_list(call.kwargs.get("categorical_features", []))
    if selected := call.kwargs.get("features_to_keep"):
        names = [*to_list(selected), *to_list(call.get_argument(3, "protected_attribute_names")), *categorical, label]
        frame = select_columns(state, frame, to_set(names))
    frame = drop_columns(frame, call.kwargs.get("features_to_drop", []))
    if categorical:
        encoded = dispatcher.call_function(LibraryRef("pandas.get_dummies"), [frame], {"columns": categorical})
        frame = ensure_frame(state, encoded)
    features, labels = drop_columns(frame, label), select_columns(state, frame, label)
    return Instance(call.name, attributes={"features": features.to_array(), "labels": labels.to_array()})


@register_handler
def cross_validate(call: Call) -> Value:
    estimator, features = call.get_argument(0, "estimator"), call.get_argument(1, "X", default=UNKNOWN)
    # If the rows were never split, the folds are their only test rows.
    if isinstance(features, AbstractFrame) and not any(contains_split(batch[1:]) for batch in features.rows):
        call.state.take_partition(features, Partition(call.state.allocate_partition_id()))
    if not isinstance(estimator, LibraryRef):
        call.dispatcher.call_method(estimator, "fit", [features, call.get_argument(2, "y")], {}, is_implicit=True)
    return UNKNOWN
