"""The tags of PIR's JSON form, shared by its reader and its writer."""

from oarlock.ir import dtypes

DIALECTS = {"0": "builtin.", "1": "", "2": "cf.", "3": "custom_op.", "4": "dist."}
ELEMENTS = {
    "0.t_bool": dtypes.bool_, "0.t_ui8": dtypes.uint8, "0.t_i8": dtypes.int8, "0.t_i16": dtypes.int16,
    "0.t_i32": dtypes.int32, "0.t_i64": dtypes.int64, "0.t_f16": dtypes.float16, "0.t_bf16": dtypes.bfloat16,
    "0.t_f32": dtypes.float32, "0.t_f64": dtypes.float64, "0.t_c64": dtypes.complex64, "0.t_c128": dtypes.complex128,
}  # fmt: skip
TENSOR, LIST, ARRAY = "0.t_dtensor", "0.t_vec", "1.t_dense_tensor_array"
UNDEFINED_DTYPE = "Undefined(ALL_DTYPE)"
