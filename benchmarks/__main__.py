"""The entry point of the benchmarks: `python -m benchmarks [NAME ARGUMENTS...]`."""

from benchmarks.command_line import dispatch

PROGRAMS = {
    "advice": "benchmarks.advice",
    "amd": "benchmarks.amd",
    "counters": "benchmarks.counters",
    "cuda-convolution": "benchmarks.cuda.convolution",
    "cuda-families": "benchmarks.cuda.families",
    "edits": "benchmarks.edits.scoring",
    "first-steps": "benchmarks.libraries.first_steps",
    "hazards": "benchmarks.hazards",
    "helion": "benchmarks.against_helion",
    "large-llm": "benchmarks.large_llm.study",
    "large-space": "benchmarks.large_space",
    "layers": "benchmarks.layers.scoring",
    "library-forecasts": "benchmarks.libraries.forecasts",
    "library-frozen": "benchmarks.libraries.frozen",
    "library-live": "benchmarks.libraries.live",
    "library-speedups": "benchmarks.libraries.speedups",
    "live": "benchmarks.live",
    "measure-transformers": "benchmarks.operators.measure",
    "moe": "benchmarks.moe",
    "operators": "benchmarks.operators.accuracy",
    "optimize": "benchmarks.optimize",
    "programs": "benchmarks.whole_programs",
    "transformations": "benchmarks.transformations",
    "ranges": "benchmarks.ranges",
    "rules": "benchmarks.rules.scoring",
    "rules-sweep": "benchmarks.rules.sweep",
    "scripted-llm": "benchmarks.scripted_llm",
    "sealed": "benchmarks.libraries.sealed",
    "search": "benchmarks.search",
    "serving": "benchmarks.serving.host_time",
    "solutions": "benchmarks.solutions.scoring",
    "speed": "benchmarks.speed.timing",
    "training-steps": "benchmarks.training_steps",
    "transfer": "benchmarks.transfer",
    "wall-time": "benchmarks.wall_time",
    "wheel": "benchmarks.wheel.building",
}

if __name__ == "__main__":
    dispatch("benchmarks", PROGRAMS)
