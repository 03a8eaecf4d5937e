"""The device's tensors: wrappers of host tensors that keep CUDA's rules."""

import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import queue

NAME = "standin"
CPU = torch.device("cpu")
# Ops whose result the host must see, or whose size it must know.
_BLOCKING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_NO_LAUNCH = {"_local_scalar_dense", "_unsafe_view", "resize_", "set_", "is_pinned"}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=f"{NAME}:0")
        torch._C._set_conj(self, held.is_conj())
        torch._C._set_neg(self, held.is_neg())
        self.held = held
        return self

    # With these two, `Module.to` swaps a parameter's contents and not only its metadata.
    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return DeviceTensor(inner["held"])

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(twin) if isinstance(self, torch.nn.Parameter) else twin

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        queue.synchronised("tolist")
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.namespace == "sild_kernels":  # The op's own launch code.
            return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        if op._can_decompose():
            return op.decompose(*args, **kwargs)
        _keep_the_rules(op.overloadpacket.__name__, args, kwargs)
        return _run(op, args, kwargs)


def unwrap(value):
    if isinstance(value, torch.device) and value.type == NAME:
        return CPU
    return value.held if isinstance(value, DeviceTensor) else value


def host_tensors(values):
    return [
        v for v in tree_leaves(values) if torch.is_tensor(v) and not isinstance(v, DeviceTensor)
    ]


def _leaves_device(kwargs):
    return kwargs.get("device") is not None and kwargs["device"].type != NAME


def _keep_the_rules(name, args, kwargs):
    on_host = host_tensors((args, kwargs))
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} was given a generator of the CPU")
    if name == "_to_copy":
        if _leaves_device(kwargs):
            queue.synchronised("a copy to the host")
    elif name == "copy_":
        if on_host and (on_host[0] is args[0] or on_host[0].dim()):
            queue.synchronised("a copy between the host and the device")
    elif name in _INDEXING and isinstance(args[0], DeviceTensor):
        indices = [index for index in args[1] if index is not None]
        if host_tensors(indices) or any(index.dtype == torch.bool for index in indices):
            queue.synchronised(f"{name} by a mask, or from the host")
        if any(value.dim() for value in host_tensors(args[2:])):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
    elif any(each.dim() or (each is args[0] and name.endswith("_")) for each in on_host):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")
    elif name in _BLOCKING or (name == "repeat_interleave" and kwargs.get("output_size") is None):
        queue.synchronised(name)


def _written(op, args, kwargs):
    schema = op._schema.arguments
    given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
    names = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
    return [each for each in tree_leaves([given.get(name) for name in names]) if each is not None]


def _run(op, args, kwargs):
    name, written = op.overloadpacket.__name__, _written(op, args, kwargs)
    held_args, held_kwargs = tree_map(unwrap, (args, kwargs))

    def call():
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return op(*held_args, **held_kwargs)

    def again():
        for kept, new in zip(tree_leaves(results), tree_leaves(call()), strict=True):
            if torch.is_tensor(kept) and kept is not new:
                kept.copy_(new)

    for tensor in written:
        queue.about_to_write(unwrap(tensor))
    results = call()
    if not (op.is_view or "empty" in name or name in _NO_LAUNCH):
        queue.launched(name, again)
    for tensor in written:
        held = unwrap(tensor)
        if (tensor.shape, tensor.stride()) != (held.shape, held.stride()):
            with torch._C._DisableTorchDispatch():
                tensor.data = DeviceTensor(held)
    originals = {id(unwrap(tensor)): tensor for tensor in written}

    def wrap(value):
        if not torch.is_tensor(value) or _leaves_device(kwargs):
            return value
        return originals[id(value)] if id(value) in originals else DeviceTensor(value)

    return tree_map(wrap, results)
