"""Facts about the task. In a node, each has the value of the `Profile` field with the same name in lower case.

The values here only let the parts be imported. They describe a small regression with columns of every type.
"""

PROBLEM = "regression"
METRIC = "rmse"
QUANTILE: float | None = None
CLASSIFIES = False
ABSOLUTE = False
POSITIVE_TARGET = False
FORWARD_IN_TIME = False
GROUPED = False
WEIGHTED = False
MIXED = False
TARGETS = 1
OUTPUTS = 1
ROWS = 1000
TEST_ROWS = 1000
COLUMNS = 10
TIMES = 1
TEXTS = 1
GPUS = 0
FOLDS = 5
SECONDS: float | None = None
HAS_WIDER_SETS = True
KEYS: tuple[str, ...] = ()
IMAGES: tuple[str, ...] = ()
SOUNDS: tuple[str, ...] = ()
SIGNALS: tuple[str, ...] = ()
SEQUENCES: tuple[str, ...] = ()
SEQUENCE_LENGTH = 0
DICOM = False
SPAN_SOURCE = ""
SOURCES: tuple[str, ...] = ()
SOUND_RATE = 16000
SOUND_SECONDS = 1.0
SERIES = 1
LENGTH = 1000
SEASON = 7
REACH = 14
STEP_DAYS = 1.0
COVARIATES = 1
ZEROS = 0.0
