"""Save, load, apply and export fitted models."""

from tuner.model.export import export_model
from tuner.model.serialization import ModelFile, Provenance, load_model, save_model

__all__ = ["ModelFile", "Provenance", "export_model", "load_model", "save_model"]
