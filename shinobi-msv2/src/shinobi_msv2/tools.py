"""Contracts for common tools, to give a cab as its `dataset_accesses`.

`field` is the cab's input for the MS. A column may be a name, or a template such as "{column}".
They were checked against AOFlagger 3.1, WSClean 3.1 and QuartiCal 0.2.
"""

from shinobi.dataset_access import DatasetAccess, DatasetColumns, DatasetMode, DatasetTable

_QUALITY = ("KIND_NAME", "TIME_STATISTIC", "FREQUENCY_STATISTIC", "BASELINE_STATISTIC")


def aoflagger(field: str = "ms", *, column: str = "DATA") -> list[DatasetAccess]:
    """It sets flags, keeps its statistics in subtables, and adds a row to HISTORY."""
    return [
        DatasetAccess(
            field=field,
            mode=DatasetMode.WRITE,
            columns=DatasetColumns(read=(column,), write=("FLAG",)),
            allow_subtable_change=tuple(f"QUALITY_{name}" for name in _QUALITY),
        ),
        DatasetAccess(
            field=field,
            mode=DatasetMode.WRITE,
            table=DatasetTable.HISTORY,
            allow_row_count_change=True,
        ),
    ]


def wsclean(
    field: str = "ms", *, data: str = "DATA", model: str | None = "MODEL_DATA"
) -> list[DatasetAccess]:
    """With `-mgain`, it fills `model`. Give None for `-no-update-model-required`."""
    columns = DatasetColumns(read=(data,), create=(model,) if model else ())
    mode = DatasetMode.WRITE if model else DatasetMode.READ
    return [DatasetAccess(field=field, mode=mode, columns=columns, allow_schema_change=bool(model))]


def quartical(
    field: str = "ms",
    *,
    data: str = "DATA",
    model: str | None = "MODEL_DATA",
    outputs: str = "CORRECTED_DATA",
) -> list[DatasetAccess]:
    """It fills `outputs`, and flags what it can't solve for. `model` is None for a sky model."""
    read = (data, model) if model else (data,)
    columns = DatasetColumns(read=read, write=("FLAG", "FLAG_ROW"), create=(outputs,))
    return [
        DatasetAccess(
            field=field, mode=DatasetMode.WRITE, columns=columns, allow_schema_change=True
        )
    ]
