"""Run the named benchmark topics, or all but the endurance runs. Each topic runs in its own process.

A single topic also takes its own options, which `python -m benchmarks TOPIC --help` lists.
"""

import argparse
import os
import pkgutil
import subprocess
import sys
from importlib import import_module

from benchmarks import harness, topics

TOPICS = [module.name for module in pkgutil.iter_modules(topics.__path__)]
DEFAULT_TOPICS = [topic for topic in TOPICS if topic != "service_endurance"]


def run_topic(topic: str, arguments: list[str]) -> None:
    module = import_module(f"{topics.__name__}.{topic}")
    parser = argparse.ArgumentParser(f"python -m benchmarks {topic}", description=module.__doc__)
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
        module.main(parser.parse_args(arguments))
    else:
        parser.parse_args(arguments)
        module.main()


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, add_help=False, allow_abbrev=False)
    parser.add_argument("topics", nargs="*", choices=TOPICS, metavar="TOPIC", help=f"one of {', '.join(TOPICS)}")
    parser.add_argument("--publish", action="store_true", help="write the results to the table in docs/benchmarks.md")
    options, topic_arguments = parser.parse_known_args(arguments)
    if options.publish:
        os.environ["BENCHMARK_PUBLISH"] = "1"
    if len(options.topics) == 1:
        run_topic(options.topics[0], topic_arguments)
    elif {"-h", "--help"} & set(topic_arguments):
        parser.print_help()
    elif topic_arguments:
        parser.error(f"{topic_arguments[0]} requires exactly one topic, got {len(options.topics)}")
    else:
        command, selected = [sys.executable, "-m", "benchmarks"], options.topics or DEFAULT_TOPICS
        if failed := [topic for topic in selected if subprocess.run([*command, topic], cwd=harness.ROOT).returncode]:
            sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
