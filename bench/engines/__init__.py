"""How each engine compiles and runs a model. A new engine is one class, listed here.

Libraries are imported where they are used, so that each process holds only the engine it measures.
"""

from bench.engines.engine import Engine
from bench.engines.executorch import ExecuTorch, ExecuTorchChannelsLast
from bench.engines.litert import LiteRt, LiteRtChannelsLast
from bench.engines.ncnn import Ncnn
from bench.engines.onnxruntime import OnnxRuntime, OnnxRuntimeFusedAttention
from bench.engines.openvino import OpenVino, OpenVinoAlone, OpenVinoDynamic
from bench.engines.rushlight import InFloat32, Rushlight

ENGINES: list[Engine] = [
    Rushlight(),
    InFloat32(),
    ExecuTorch(),
    ExecuTorchChannelsLast(),
    OnnxRuntime(),
    OnnxRuntimeFusedAttention(),
    OpenVino(),
    OpenVinoAlone(),
    OpenVinoDynamic(),
    LiteRt(),
    LiteRtChannelsLast(),
    Ncnn(),
]
