"""The model families.

Methods import `search`, `model` and `report` lazily, since each layer uses a family without the
others: `load_model` must not import Optuna, nor a worker the readers and exporters.
"""
