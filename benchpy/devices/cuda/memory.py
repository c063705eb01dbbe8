"""Buffers on a GPU that lie flush against unmapped memory, through CUDA's virtual memory calls.

Each block of memory is mapped twice: writable, and read-only. A kernel gets an input through the
second mapping, while the harness keeps the first. So no permission ever has to change.
"""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from cuda.bindings import driver

from benchpy.devices.cuda.calls import checked
from benchpy.devices.device import Placement
from benchpy.tensors.bits import POISON
from benchpy.tensors.dtypes import Array

_ACCESS = driver.CUmemAccess_flags
# Mapping a page takes a millisecond, so this many are kept for further small buffers.
_MOST_SPARE_PAGES = 64


class Pages:
    """Whole pages, with an unmapped one on either side of both mappings."""

    def __init__(self, properties: driver.CUmemAllocationProp, page: int, length: int) -> None:
        self.length = length
        with ExitStack() as undo:
            handle = checked(driver.cuMemCreate(length, properties, 0))
            undo.callback(driver.cuMemRelease, handle)
            span = 2 * length + 3 * page
            first = int(checked(driver.cuMemAddressReserve(span, page, 0, 0)))
            undo.callback(driver.cuMemAddressFree, first, span)
            self.writable, self.read_only = first + page, first + length + 2 * page
            for address, flags in (
                (self.writable, _ACCESS.CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
                (self.read_only, _ACCESS.CU_MEM_ACCESS_FLAGS_PROT_READ),
            ):
                checked(driver.cuMemMap(address, length, 0, handle, 0))
                undo.callback(driver.cuMemUnmap, address, length)
                access = driver.CUmemAccessDesc()
                access.location, access.flags = properties.location, flags
                checked(driver.cuMemSetAccess(address, length, [access], 1))
            undo.callback(driver.cuCtxSynchronize)
            weakref.finalize(self, undo.pop_all().close).atexit = False


class Allocator:
    def __init__(self, index: int) -> None:
        self._properties = properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = index
        least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self._page = int(checked(driver.cuMemGetAllocationGranularity(properties, least)))
        self._spare: list[Pages] = []

    def lease(self, nbytes: int) -> "_Lease":
        length = max(1, -(-nbytes // self._page)) * self._page
        is_small = length == self._page
        pages = self._spare.pop() if is_small and self._spare else None
        lease = _Lease(pages or Pages(self._properties, self._page, length))
        if is_small:
            weakref.finalize(lease, self._keep, lease.pages).atexit = False
        return lease

    def _keep(self, pages: Pages) -> None:
        if len(self._spare) < _MOST_SPARE_PAGES:
            self._spare.append(pages)


class _Lease:
    """The use of some pages. It lasts as long as any tensor on them."""

    def __init__(self, pages: Pages) -> None:
        self.pages = pages

    def tensor(self, address: int) -> torch.Tensor:
        return torch.as_tensor(_Mapping(self, address), device="cuda")


class _Mapping:
    """PyTorch takes memory through this interface, and keeps the object alive."""

    def __init__(self, lease: _Lease, address: int) -> None:
        self._lease, shape = lease, (lease.pages.length,)
        self.__cuda_array_interface__ = {
            "shape": shape,
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


class GpuBuffer:
    """Implements `Buffer`."""

    def __init__(self, allocator: Allocator, nbytes: int, placement: Placement) -> None:
        self._lease = lease = allocator.lease(nbytes)
        first = lease.pages.length - nbytes if placement is Placement.FLUSH_END else 0
        self._region, self._pages = slice(first, first + nbytes), lease.tensor(lease.pages.writable)
        self._pages.fill_(POISON)
        self.bytes = self.writable = self._pages[self._region]

    @property
    def address(self) -> int:
        return int(self.bytes.data_ptr())

    def download(self) -> Array:
        # numpy asks for huge pages, which PyTorch's allocator does not.
        data = np.empty(len(self.writable), np.uint8)
        torch.from_numpy(data).copy_(self.writable)
        return data

    @contextmanager
    def editing(self, reads: bool = True) -> Iterator[Array]:
        data = self.download() if reads else np.empty(len(self.writable), np.uint8)
        yield data
        # Through `data`, or autograd would refuse the inputs that it has saved.
        self.writable.data.copy_(torch.from_numpy(data))

    def peek(self, offset: int) -> int:
        return int(self.writable[offset])

    def poke(self, offset: int, value: int) -> None:
        self.writable.data[offset].fill_(value)

    def make_read_only(self) -> None:
        self.bytes = self._lease.tensor(self._lease.pages.read_only)[self._region]

    def is_overrun(self) -> bool:
        rest = (
            self._pages[: self._region.start]
            if self._region.start
            else self._pages[self._region.stop :]
        )
        return bool(len(rest)) and int(rest.min()) != POISON
