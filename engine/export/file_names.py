"""The names of the files and directories with which an export runs by itself."""

SCRIPT_FILE = "predict.py"
REQUIREMENTS_FILE = "requirements.txt"
README_FILE = "README.md"
PACKAGE_DIRECTORY = "labtui_pipeline"
SAMPLE_DIRECTORY = "reference_sample"
STANDALONE_NAMES = SCRIPT_FILE, REQUIREMENTS_FILE, README_FILE, PACKAGE_DIRECTORY, SAMPLE_DIRECTORY
