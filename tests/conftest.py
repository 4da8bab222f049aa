import os

# Test processes run side by side, and the tensors are too small to share out.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
