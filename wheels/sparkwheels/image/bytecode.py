"""Which modules get bytecode in an image. Without it, every new container compiles its imports.

Serving imports much only once it has a GPU, so the list of its imports cannot be found while an
image is built. Instead, everything is compiled except large parts that serving never imports.
A module that is left out by mistake still works, and is compiled when a container first needs it.
"""

NEVER_IMPORTED = (  # Regular expressions, searched for in "/" and the path in site-packages.
    r"/(tests?|examples?)/",
    r"^/(pip|pygments/lexers)/",
    r"^/torch/testing/_internal/(opinfo|common_methods)",
    # vLLM has its own code for each model, and takes only configurations and processors from here.
    r"^/transformers/models/(?!auto/)\w+/(modeling|modular|convert)_",
    r"^/ray/(air|autoscaler|dashboard|data|llm|rllib|serve|train|tune)/",
    r"^/cudnn/\w+/",  # Kernels for data-centre GPUs.
    r"^/flashinfer/data/",  # The generators in CUTLASS's source tree.
)
PATTERN = "|".join(NEVER_IMPORTED)
