"""Fat trees in ibsim's format, and opensm's command line, for the benchmark and the tests."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def topology(cables: Iterable[tuple[str, str]]) -> str:
    """Each cable takes the next port of its two nodes. Those named host... are adapters."""
    ports: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for first, second in cables:
        ports[first].append((second, len(ports[second]) + 1))
        ports[second].append((first, len(ports[first])))
    return "\n".join(
        f'{"Hca" if name.startswith("host") else "Switch"}\t{len(links)} "{name}"\n' +
        "".join(f'[{number}]\t"{peer}"[{port}]\n' for number, (peer, port) in enumerate(links, 1))
        for name, links in ports.items())


def fat_tree(leaves: int, width: int, pods: int = 1) -> str:
    """Each leaf has `width` hosts and as many spines. Several pods are joined by a third level."""
    all_leaves, span = range(pods * leaves), range(width)
    return topology([
        *((f"host{leaf * width + i}", f"leaf{leaf}") for leaf in all_leaves for i in span),
        *((f"leaf{leaf}", f"spine{leaf // leaves * width + i}") for leaf in all_leaves for i in span),
        *((f"spine{spine}", f"core{spine % width * width + i}")
          for spine in range(pods * width * (pods > 1)) for i in span)])


def opensm(directory: Path, *options: str) -> list[str]:
    """It keeps all its files in the directory, which is made, and writes `log` there at once."""
    directory.mkdir()
    (directory / "conf").write_text("sminfo_polling_timeout 300\npolling_retry_number 2\n")
    return ["env", f"OSM_TMP_DIR={directory}", f"OSM_CACHE_DIR={directory}", "/usr/sbin/opensm",
            "-F", f"{directory}/conf", "-f", f"{directory}/log", "-d2", *options]
