"""The built-in architectures. Importing one here registers it."""

from ctrflow.models.architectures.autofm import AutoFM
from ctrflow.models.architectures.autoint import AutoInt as AutoInt
from ctrflow.models.architectures.bst import BST as BST
from ctrflow.models.architectures.dcnv2 import DCNv2 as DCNv2
from ctrflow.models.architectures.deepfm import DeepFM as DeepFM
from ctrflow.models.architectures.din import DIN as DIN
from ctrflow.models.architectures.dlrm import DLRM
from ctrflow.models.architectures.finalmlp import FinalMLP as FinalMLP
from ctrflow.models.architectures.logistic import Logistic as Logistic
from ctrflow.models.architectures.mmoe import MMoE as MMoE
from ctrflow.models.architectures.ple import PLE as PLE
from ctrflow.models.architectures.shared_bottom import SharedBottom as SharedBottom
from ctrflow.models.network import Network

BUILT_IN: dict[str, type[Network]] = {
    own.name: own for own in [*globals().values()] if isinstance(own, type) and hasattr(own, "name")
}
DEFAULT: type[Network] = AutoFM
# For an entry that names no architecture, but shapes the tables or layers, or uses TensorFlow.
IMPLIED: type[Network] = DLRM
