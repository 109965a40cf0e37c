"""The strict models behind the YAML file; one module a section."""

from ctrflow.config.data import DataConfig
from ctrflow.config.etl import EtlConfig
from ctrflow.config.loading import load_config
from ctrflow.config.model import ModelConfig
from ctrflow.config.pipeline import Config

__all__ = ["Config", "DataConfig", "EtlConfig", "ModelConfig", "load_config"]
