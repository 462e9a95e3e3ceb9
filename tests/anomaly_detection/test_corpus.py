"""The flags that adtk 0.6.2 gives on real recordings."""

import json

import numpy as np

from bayeswatch.anomaly_detection import detectors


def test_every_recorded_case_has_the_flags_of_adtk(corpus):
    cases = json.loads((corpus / "series/expected.json").read_text())
    mismatches = []
    for case in cases:
        values = np.loadtxt(corpus / f"series/{case['series']}.csv", skiprows=1)
        detector = getattr(detectors, case["detector"].removesuffix("AD").removesuffix("Test"))(**case["params"])
        for detection in (detector.detect(values), detector.fit(values).detect(values)):
            flagged, undecided = np.flatnonzero(detection.flags).tolist(), np.flatnonzero(~detection.decided).tolist()
            if (flagged, undecided) != (case["flagged"], case["undecided"]):
                mismatches.append((case["series"], detector, set(flagged) ^ set(case["flagged"])))
    assert len(cases) == 102
    assert mismatches == []
