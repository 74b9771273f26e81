"""Speed and scale, measured side by side on the test cluster. docs/reference/performance.md has the figures."""
