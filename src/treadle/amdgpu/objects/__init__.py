"""Code objects (HSACO files): reading, writing and linking them."""

from treadle.amdgpu.objects.descriptor import Descriptor
from treadle.amdgpu.objects.reader import Argument, CodeObject, KernelCode
from treadle.amdgpu.objects.writer import link

__all__ = ["Argument", "CodeObject", "Descriptor", "KernelCode", "link"]
