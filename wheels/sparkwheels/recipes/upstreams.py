"""What the recipes declare about their upstreams, for stages that know no upstream by name."""

from sparkwheels.audit.upstream import Upstream
from sparkwheels.recipes.flashinfer import audit as flashinfer_audit
from sparkwheels.recipes.flashinfer import doctor as flashinfer_doctor
from sparkwheels.recipes.vllm import audit as vllm_audit
from sparkwheels.recipes.vllm import doctor as vllm_doctor

AUDITED = Upstream.merge(vllm_audit.UPSTREAM, flashinfer_audit.UPSTREAM)

SERVER_PACKAGE = vllm_doctor.PACKAGE
SERVER_NCCL_VARIABLE = vllm_doctor.NCCL_VARIABLE
DOCTOR_CHECKS = {
    "jit": flashinfer_doctor.jit,
    "triton_kernels": vllm_doctor.triton_kernels,
    "variables": vllm_doctor.variables,
}
