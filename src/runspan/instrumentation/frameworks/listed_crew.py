from runspan.instrumentation.patching import Integration

_HERE = __name__.rpartition(".")[0]
LISTED = [
    Integration("crewai", "crewai", f"{_HERE}.crewai"),
    Integration("crewai memory", "crewai.memory.unified_memory", f"{_HERE}.crewai", "MEMORY"),
    *[
        Integration(f"dspy {part}", f"dspy.{module}", f"{_HERE}.dspy", "patches_for")
        for part, module in (
            ("modules", "primitives.module"),
            ("tools", "adapters.types.tool"),
            ("retrievers", "retrievers.retrieve"),
            ("embeddings", "retrievers.embeddings"),
            ("colbert", "dsp.colbertv2"),
            ("batches", "utils.parallelizer"),
            ("streams", "streaming.streamify"),
        )
    ],
    Integration("llama-index-core", "llama_index.core", f"{_HERE}.llama_index"),
    Integration("llama-index-workflows", "workflows", f"{_HERE}.llama_workflows"),
]
