"""Which questions of a bank are faulty?"""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(__name__, {"findings": ["Finding"], "run": ["run_audit"]})
