"""What bfloat16 costs trained weights: the synthetic benchmark's scores at both precisions.

python benchmarks/precision.py RUN [--scenes N]
"""

import argparse

import bmp_jax
import lmt_jax
from hmr_cli.methods import method_of
from hmr_core.evaluation.multiview import SyntheticRigBenchmark
from hmr_core.evaluation.synthetic import SyntheticBenchmark


def scores(run: str, precision: str, count: int) -> dict[str, float | None]:
    rig = method_of(run) == "lmt"
    predictor = (lmt_jax if rig else bmp_jax).load(run, precision=precision)
    scenes = predictor.body, predictor.config.benchmark_level, count
    benchmark = SyntheticRigBenchmark(*scenes, indices=predictor.indices) if rig else SyntheticBenchmark(*scenes)
    for index in range(count):
        scene = benchmark.scenes[index]
        benchmark.add(scene, predictor.predict([scene.without_labels()])[0])
    return benchmark.metrics()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--scenes", type=int, default=100)
    args = parser.parse_args()
    exact, narrow = (scores(args.run, precision, args.scenes) for precision in ("float32", "bfloat16"))
    print(f"{'':<24}{'float32':>10}{'bfloat16':>10}")
    for name, value in exact.items():
        if value is not None and narrow[name] is not None:
            print(f"{name:<24}{value:>10.2f}{narrow[name]:>10.2f}")
