"""The last lines of `make test`, from pytest's JUnit reports: the slowest files, and what skipped and why."""

import sys
from collections import Counter, defaultdict
from xml.etree import ElementTree


def summarize(reports: list[str]) -> None:
    seconds: dict[str, float] = defaultdict(float)
    skips: Counter[str] = Counter()
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            seconds[case.attrib["classname"]] += float(case.attrib["time"])
            for skip in case.iter("skipped"):
                reason = skip.attrib["message"]
                if skip.get("type") == "pytest.xfail":
                    reason = f"known failure: {reason}"
                elif reason == "collection skipped":  # a whole file; the text holds its path and the reason
                    reason = str(skip.text)
                skips[reason] += 1
    print("\nSlowest test files:")
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:5]:
        print(f"{seconds[name]:5.0f} s  {name}")
    print(f"\nSkipped tests: {skips.total()}")
    for reason, count in skips.most_common():
        print(f"{count:7}  {reason}")


if __name__ == "__main__":
    summarize(sys.argv[1:])
