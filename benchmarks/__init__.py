"""Speed and scale, measured side by side on the test cluster. docs/performance.md has the figures."""
