"""The figures. Each function yields a Drawing for every figure that the tables allow."""
