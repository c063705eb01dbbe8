"""Calls into CUDA's driver."""

from typing import Any

from cuda.bindings import driver

from benchpy.devices.device import DeviceMemoryError


def checked(result: tuple[Any, ...]) -> Any:
    """Every call returns its status and then its results. Return the first of those, or raise."""
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceMemoryError
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {described(status)}")
    return values[0] if values else None


def described(status: Any) -> str:
    return str(driver.cuGetErrorString(status)[1].decode())
