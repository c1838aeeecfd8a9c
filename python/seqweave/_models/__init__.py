"""The diffusers models that `parallelize` knows."""

from seqweave._models.cogvideox import CogVideoX
from seqweave._models.family import Family
from seqweave._models.flux import Flux
from seqweave._models.hunyuan_video import HunyuanVideo
from seqweave._models.ltx_video import LtxVideo
from seqweave._models.wan import Wan

FAMILIES: list[type[Family]] = [CogVideoX, Flux, HunyuanVideo, LtxVideo, Wan]
