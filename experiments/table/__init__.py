"""The distorted-MNIST table: its cells, training them side by side, and the report."""
