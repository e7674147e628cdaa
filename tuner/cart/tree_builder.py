"""Running the builder kernel: allocating its workspace, and enlarging that on request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.utils import check_random_state

from tuner.cart import parameters
from tuner.cart.kernels import builder, covariance, lookahead, workspace
from tuner.cart.kernels.binary_features import create_empty_features
from tuner.cart.kernels.matrix import as_read_only
from tuner.cart.kernels.subtree_extraction import UNLIMITED, TreeArrays
from tuner.cart.kernels.workspace import BinaryFeatures, Inputs, Outputs, Record, Scratch, Workspace
from tuner.cart.splits import NO_NODE, SPLIT, TERM, Array, Splits
from tuner.cart.training_data import TrainingData, TrainingSample

_MAX_INITIAL_VALUES = 1 << 22
# Sorting a column in each node costs about as much as partitioning this many presorted ones.
_SORTING_COST = 12


def build_arrays(
    table: TrainingData,
    sample: TrainingSample,
    params: Mapping[str, Any],
    limits: Record,
    sizes: list[int],
) -> TreeArrays:
    """Build the maximal tree for ascending leaf `sizes`, within the `SUBTREE_PARAMS` `limits`."""
    config = _create_config(params, sample, limits, table.matrix.n_columns)
    rows = _order_rows(sample, config["criterion"])
    inputs = _create_inputs(table, sample, config, params["monotonic_cst"], sizes)
    scratch = _allocate_scratch(table, sample, config, inputs, int(limits["max_leaf_nodes"]))
    table.sort_columns(rows, np.flatnonzero(inputs.slots), scratch.sorted_indices)
    is_random = config["max_features"] < table.matrix.n_columns
    scratch.stack[0] = _create_record(
        workspace.TASK,
        n_rows=len(rows),
        free_start=len(rows),
        seed=check_random_state(params["random_state"]).randint(UNLIMITED) if is_random else 0,
        first_size=1,
        last_size=len(sizes),
        split=NO_NODE,
        priority_bound=np.iinfo(np.int64).max,
        min_value=-np.inf,
        max_value=np.inf,
    )
    state = _create_record(
        workspace.STATE, n_tasks=1, n_nodes=1, statistics_node=-1, oblique_node=-1
    )
    work = Workspace(config, state, inputs, _allocate_outputs(sample, config, sizes), scratch)
    while (status := builder.build_tree(work)) != builder.DONE:
        work = _enlarge_workspace(work, status)
    return _trim_outputs(work.outputs, state)


def _create_record(dtype: np.dtype[np.void], **fields: Any) -> Record:
    record: Record = np.zeros(1, dtype)[0]
    for name, value in fields.items():
        record[name] = value
    return record


def _create_config(
    params: Mapping[str, Any], sample: TrainingSample, limits: Record, n_columns: int
) -> Record:
    return _create_record(
        workspace.CONFIG,
        criterion=parameters.CRITERIA[params["criterion"]],
        weighted=sample.weights is not None,
        lookahead=params["splitter"] == "lookahead",
        oblique=params["splitter"] == "oblique",
        max_features=parameters.resolve_max_features(params["max_features"], n_columns),
        min_category_size=min(params["min_category_size"], UNLIMITED),
        max_depth=limits["max_depth"],
        min_samples_split=limits["min_samples_split"],
        min_weight_fraction=params["min_weight_fraction_leaf"],
        min_impurity_decrease=limits["min_impurity_decrease"],
        weight_unit=sample.weight_unit,
    )


def _order_rows(sample: TrainingSample, criterion: int) -> Array:
    """Validate the targets for `criterion`, and return the rows in the order that it requires."""
    if criterion == workspace.POISSON:
        target = sample.target[sample.rows]
        if target.min() < 0:
            raise ValueError(f"criterion='poisson' forbids negative y. Got {target.min()}.")
        if target.max() == 0:
            raise ValueError("criterion='poisson' requires a positive sum of y. Got only zeros.")
    if criterion != workspace.ABSOLUTE_ERROR:
        return sample.rows
    target = sample.target[sample.rows]
    if sample.weights is None:
        return sample.rows[np.argsort(target)]
    return sample.rows[np.lexsort((sample.weights[sample.rows], target))]


def _choose_layout(table: TrainingData, config: Record) -> tuple[BinaryFeatures, Array]:
    """Return the binary features, and a mask of columns to presort. Neither changes the tree."""
    n_columns = table.matrix.n_columns
    binary = create_empty_features(n_columns)
    if not (config["lookahead"] or config["oblique"]):
        if config["max_features"] * _SORTING_COST < n_columns:
            return binary, np.zeros(n_columns, bool)
        if config["criterion"] != workspace.ABSOLUTE_ERROR:
            binary = table.binary_features
    return binary, binary.minority_side == 0


def _create_inputs(
    table: TrainingData,
    sample: TrainingSample,
    config: Record,
    monotonic_cst: Any,
    sizes: list[int],
) -> Inputs:
    n_rows, n_classes = len(sample.rows), len(sample.classes_present)
    binary, is_presorted = _choose_layout(table, config)
    leaf_sizes = np.minimum([0, *sizes], n_rows)
    needs_xlogx = config["criterion"] == workspace.ENTROPY and not config["weighted"]
    counts = np.arange(n_rows + 1.0 if needs_xlogx else 1.0)
    arrays = {
        "target": sample.target,
        "sample_weight": np.empty(0) if sample.weights is None else sample.weights,
        "is_category": table.is_category,
        "monotonic": parameters.resolve_monotonic_cst(monotonic_cst, table.is_category, n_classes),
        "slots": np.cumsum(is_presorted) * is_presorted,
        "leaf_sizes": leaf_sizes,
        "size_indices": np.searchsorted(leaf_sizes[1:], np.arange(leaf_sizes[-1] + 1), "right"),
        "xlogx": xlogy(counts, counts),
    }
    views = {name: as_read_only(array) for name, array in arrays.items()}
    return Inputs(table.matrix, BinaryFeatures(*map(as_read_only, binary)), **views)


def _allocate_outputs(sample: TrainingSample, config: Record, sizes: list[int]) -> Outputs:
    n_values = len(sample.classes_present)
    n_splits = min(len(sample.rows) // sizes[0], 1 << min(int(config["max_depth"]), 31))
    n_splits = min(n_splits, _MAX_INITIAL_VALUES // n_values) + len(sizes) + 2
    return Outputs(
        nodes=np.empty(2 * n_splits, workspace.NODE),
        values=np.empty((2 * n_splits, n_values)),
        splits=np.zeros(n_splits, SPLIT),
        categories=np.empty(1024, np.int32),
        terms=np.zeros(64, TERM),
    )


def _allocate_scratch(
    table: TrainingData, sample: TrainingSample, config: Record, inputs: Inputs, max_leaf_nodes: int
) -> Scratch:
    """Allocate scratch space. It depends on the sample only through its row and class counts."""
    n_rows, n_classes = len(sample.rows), len(sample.classes_present)
    n_columns, n_sizes = table.matrix.n_columns, len(inputs.leaf_sizes) - 1
    n_segments = max([len(c) + 1 for c in table.categories if c is not None], default=0)
    n_links = n_rows + 1 if config["criterion"] == workspace.ABSOLUTE_ERROR else 0
    n_terms, n_groups = n_columns if config["oblique"] else 0, workspace.MAX_SUBSET_GROUPS
    n_binary = n_columns if len(inputs.binary_features.starts) else 0
    n_copies = 3 if config["lookahead"] or n_sizes > 1 else 1
    buffer = np.empty(n_rows + 1, np.int64)
    return Scratch(
        # One task for each halving of the rows and for each leaf size, and a few temporary ones.
        stack=np.zeros(n_rows.bit_length() + n_sizes + 8, workspace.TASK),
        priorities=np.empty(max_leaf_nodes - 1 if max_leaf_nodes < n_rows else 0, np.int64),
        sorted_indices=np.empty((inputs.slots.max() + 2, n_copies * n_rows + 1), np.int64),
        sampled_columns=np.empty(n_columns, np.int64),
        best=np.zeros(n_sizes + 1, workspace.CANDIDATE),
        min_scores=np.empty(n_sizes + 1),
        blocks=np.empty(n_rows // workspace.BLOCK_SIZE + 1, workspace.BLOCK),
        binary_sums=np.empty((n_classes + 2, n_binary), np.int64),
        weight=np.empty(n_rows if config["weighted"] else 0, np.int64),
        weighted_target=np.empty(n_rows, np.int64),
        scaled_target=np.empty(n_rows) if n_links else buffer.view(np.float64),
        destination=np.empty(n_rows, np.uint32),
        reordered=np.empty(n_rows, np.int64),
        projected=np.empty(n_rows, np.int64),
        buffer=buffer,
        float_buffer=buffer.view(np.float64),
        digit_counts=np.empty(256, np.int64),
        class_index=np.empty(n_classes, np.int64),
        class_total=np.empty(n_classes, np.int64),
        class_left=np.empty(n_classes, np.int64),
        class_terms=np.empty((n_classes, 2), np.int64),
        class_scores=np.empty((2, n_classes)),
        term_increments=np.empty(n_rows if n_classes > 2 else 0, np.int64),
        segments=np.empty(n_segments, workspace.SEGMENT),
        segment_order=np.empty(n_segments, np.int64),
        pairs=np.empty(n_rows if n_segments and n_classes > 2 else 0, workspace.PAIR),
        group_totals=np.empty((n_groups, n_classes + 2), np.int64),
        group_residuals=np.empty((n_groups, n_classes)),
        group_products=np.empty((n_groups, n_groups)),
        links=np.empty(n_links, workspace.LINK),
        side_losses=np.empty((2, n_links)),
        side_medians=np.empty((2, n_links)),
        candidates=np.zeros(lookahead.N_CANDIDATES, workspace.CANDIDATE),
        bitsets=np.empty((n_columns + 1, n_rows // 64 + 1 if config["lookahead"] else 0), np.int64),
        median_splits=np.empty(n_columns, workspace.MEDIAN_SPLIT),
        oblique_terms=np.zeros(n_terms, TERM),
        # Both have padding rows, since products are computed in tiles.
        batch=np.zeros((n_terms + 5, covariance.BATCH_SIZE)),
        covariance=np.empty((n_terms + 3, covariance.VARIANCE + 1)),
    )


def _resize_array(array: Array, length: int) -> None:
    # In place, because the allocator can usually do that without a second copy in memory.
    array.resize((length, *array.shape[1:]), refcheck=False)


def _enlarge_workspace(work: Workspace, status: int) -> Workspace:
    """Double the arrays that the builder's `status` names, if any."""
    if status == builder.NEEDS_INDICES:
        old = work.scratch.sorted_indices
        n_used = work.scratch.stack[work.state["n_tasks"] - 1]["free_start"]
        new = np.empty((len(old), 2 * old.shape[1]), np.int64)
        new[:, :n_used] = old[:, :n_used]
        return work._replace(scratch=work.scratch._replace(sorted_indices=new))
    arrays_by_status = {
        builder.NEEDS_NODES: (work.outputs.nodes, work.outputs.values, work.outputs.splits),
        builder.NEEDS_CATEGORIES: (work.outputs.categories,),
        builder.NEEDS_TERMS: (work.outputs.terms,),
    }
    for array in arrays_by_status.get(status, ()):
        _resize_array(array, 2 * len(array))
    return work


def _trim_outputs(outputs: Outputs, state: Record) -> TreeArrays:
    length_fields = ("n_nodes", "n_nodes", "n_splits", "n_categories", "n_terms")
    for array, field in zip(outputs, length_fields, strict=True):
        _resize_array(array, state[field])
    nodes, values, *splits = map(as_read_only, outputs)
    return TreeArrays(nodes, values, Splits(*splits))
